"""The Helm chart installed in a real API server, and a stand-in for the kubelet that would run its pods."""

import base64
import contextlib
import http.client
import json
import os
import re
import subprocess
import tempfile
import uuid
from pathlib import Path

import yaml

from controlplane import Https, free_port
from replica import PATIENCE_SECONDS, binary, eventually

CHART = Path(__file__).parents[2] / "deploy/helm/landfall"


def tool(*command, stdin="", kubeconfig=os.devnull):
    """Runs helm or kubectl, away from the developer's own cluster and settings."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig)}
        return subprocess.run(
            command, input=stdin, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )


def helm(*arguments, values, **options):
    values = {"image": {"repository": "landfall"}} | values
    return tool("helm", *arguments, CHART, "--values=-", stdin=json.dumps(values), **options)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(values, name="landfall", namespace="default"):
    text = succeeded(helm("template", name, f"--namespace={namespace}", values=values))
    return [obj for obj in yaml.safe_load_all(text) if obj]


def of_kind(kind, objects):
    return {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == kind}


class Release:
    """One release, in a namespace of the same name that admits only pods of the restricted Pod Security level."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.pods = cluster, folder, []
        self.name = f"landfall-{uuid.uuid4().hex[:8]}"
        self.host, self.core = f"{self.name}.{self.name}.svc", f"/api/v1/namespaces/{self.name}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create({"kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})

    def install(self, values):
        """Installs or upgrades, and returns the notes."""
        arguments = ["upgrade", "--install", self.name, f"--namespace={self.name}"]
        return succeeded(helm(*arguments, values=values, kubeconfig=self.cluster.kubeconfig()))

    def kubectl(self, *arguments, stdin=""):
        command = ["kubectl", f"--namespace={self.name}", *arguments]
        return succeeded(tool(*command, stdin=stdin, kubeconfig=self.cluster.kubeconfig()))

    def get(self, plural, name):
        return self.cluster.api.call("GET", f"{self.core}/{plural}/{name}")

    def deployment(self, suffix=""):
        return self.cluster.api.call("GET", f"/apis/apps/v1/namespaces/{self.name}/deployments/{self.name}{suffix}")

    def add_secret(self, name, files):
        data = {key: path.read_text() for key, path in files.items()}
        self.cluster.api.call("POST", f"{self.core}/secrets", {"metadata": {"name": name}, "stringData": data})

    def add_account(self, name):
        self.cluster.api.call("POST", f"{self.core}/serviceaccounts", {"metadata": {"name": name}})
        return {"kind": "ServiceAccount", "name": name, "namespace": self.name}

    def token(self, account, audience=None):
        request = {"spec": {"audiences": [audience] if audience else []}}
        return self.cluster.api.call("POST", f"{self.core}/serviceaccounts/{account}/token", request)["status"]["token"]

    def rules(self, account):
        """Everything that the API server would let the account do."""
        api, review = Https(self.cluster.api.port, self.token(account)), {"spec": {"namespace": self.name}}
        reply = api.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review)
        return reply["status"]["resourceRules"]

    def route(self, service, port):
        """Where a connection to a Service would end up."""
        spec = self.get("services", service)["spec"]
        (target,) = (it["targetPort"] for it in spec["ports"] if it["port"] == port)
        (pod,) = (pod for pod in self.pods if spec["selector"].items() <= pod.labels.items())
        return pod.addresses[target]

    def start(self, suffix=""):
        self.pods.append(Pod(self, self.deployment(suffix)))
        return self.pods[-1]


class Pod:
    """Runs a Deployment's container as a process, with its own arguments, variables, volumes and service account.

    Mount paths become temporary folders, ports and Services become loopback addresses, and the service account's token
    comes in a kubeconfig. Nothing else is changed.
    """

    def __init__(self, release, deployment):
        self.release, self.name, template = release, deployment["metadata"]["name"], deployment["spec"]["template"]
        self.labels, self.spec = template["metadata"]["labels"], template["spec"]
        (self.container,) = self.spec["containers"]
        self.root = release.folder / self.name
        self.root.mkdir()
        self.addresses = {port["name"]: f"127.0.0.1:{free_port()}" for port in self.container["ports"]}
        self.mount_volumes()
        command, environment = [binary(), *map(self.localize, self.container["args"])], self.environment()
        self.log = self.root / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def stop(self):
        self.process.kill()
        self.process.wait()
        print(f"{self.process.args}:\n{self.log.read_text()}")

    def mount_volumes(self):
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            folder = Path(self.localize(mount["mountPath"]))
            folder.mkdir(parents=True)
            for name, text in self.files(volumes[mount["name"]]).items():
                (folder / name).write_text(text)

    def files(self, volume):
        match volume:
            case {"configMap": {"name": name}}:
                return self.release.get("configmaps", name)["data"]
            case {"secret": {"secretName": name} as source}:
                data = self.release.get("secrets", name)["data"]
                paths = {item["key"]: item["path"] for item in source.get("items", [])} or {key: key for key in data}
                return {path: base64.b64decode(data[key]).decode() for key, path in paths.items()}
            case {"projected": {"sources": [{"serviceAccountToken": token}]}}:
                return {token["path"]: self.release.token(self.spec["serviceAccountName"], token.get("audience"))}
        raise NotImplementedError(volume)

    def localize(self, text):
        for mount in self.container.get("volumeMounts", []):
            text = re.sub(rf"(^|=)({mount['mountPath']})(?=/|$)", rf"\1{self.root}\2", text)
        names = {port["containerPort"]: port["name"] for port in self.container["ports"]}
        text = re.sub(r"0\.0\.0\.0:(\d+)", lambda it: self.addresses[names[int(it[1])]], text)
        service = rf"([\w-]+)\.{self.release.name}\.svc:(\d+)"
        return re.sub(service, lambda it: self.release.route(it[1], int(it[2])), text)

    def environment(self):
        variables = {"KUBECONFIG": str(self.kubeconfig()) if self.spec["automountServiceAccountToken"] else os.devnull}
        for variable in self.container.get("env", []):
            match variable:
                case {"name": name, "value": value}:
                    variables[name] = re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], value)
                case {"name": name, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    variables[name] = self.name
                case _:
                    raise NotImplementedError(variable)
        return variables

    def kubeconfig(self):
        config = json.loads(self.release.cluster.kubeconfig().read_text())
        config["users"][0]["user"]["token"] = self.release.token(self.spec["serviceAccountName"])
        path = self.root / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def fetch(self, port, path):
        with contextlib.closing(http.client.HTTPConnection(self.addresses[port], timeout=PATIENCE_SECONDS)) as link:
            link.request("GET", path)
            reply = link.getresponse()
            return reply.status, reply.read().decode()

    def probe(self, kind):
        """The HTTP status that the kubelet's probe would get; None while nothing listens."""
        assert self.process.poll() is None, self.log.read_text()
        request = self.container[f"{kind}Probe"]["httpGet"]
        with contextlib.suppress(ConnectionError):
            return self.fetch(request["port"], request["path"])[0]

    def wait_until_ready(self):
        eventually(lambda: [self.probe(kind) for kind in ("startup", "readiness", "liveness")], [200] * 3)
        return self

"""The Helm chart: rendered, installed in a real API server, and its containers run as it describes them."""

import base64
import contextlib
import http.client
import json
import re
import subprocess
import textwrap
import threading
from itertools import product
from pathlib import Path

import grpc
import pytest
import yaml

from chart import CHART, Release, helm, of_kind, render, succeeded, tool
from cluster import Cluster
from controlplane import free_port, wait_for
from objects import gpu_node, gpu_pod
from replica import eventually, landfall, output

PROMETHEUS = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
AUTOSCALER = {"podSelector": {"matchLabels": {"app": "cluster-autoscaler"}}}
SCHEDULER_CONFIG = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
  - schedulerName: lenient
    plugins: {multiPoint: {disabled: [{name: NodeAffinity}]}}
"""
NODE_GROUPS = yaml.safe_load((CHART.parents[2] / "examples/node-groups.yaml").read_text())["nodeGroups"]

TIERS = {"watchers": {"enabled": True}}
MESH_ENCRYPTS = TIERS | {"tls": {"enabled": False}, "auth": {"allowPlaintext": True, "tokenAudiences": []}}
MESH_DOES_ALL = TIERS | {"tls": {"enabled": False}, "auth": {"tokens": False, "allowUnauthenticated": True}}
MONITORED = {
    "expander": {"enabled": True},
    "networkPolicy": {"scrapers": [PROMETHEUS], "autoscalers": [AUTOSCALER]},
    "monitoring": {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")},
}
EVERYTHING = TIERS | MONITORED | {
    "image": {"repository": "landfall", "tag": "1", "pullSecrets": [{"name": "pull"}]},
    "autoscaling": {"enabled": True, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 600}}},
    "tls": {"existingSecret": "server", "serverName": "landfall.example"},
    "auth": {"clientCASecret": "clients", "followerCertSecret": "follower"},
    "cluster": {
        "schedulerConfig": SCHEDULER_CONFIG, "nodeGroups": NODE_GROUPS,
        "kubernetesVersion": "1.34", "featureGates": {"ImageVolume": True}, "extendedResourceToleration": True,
    },
    "service": {"annotations": {"team": "platform"}},
    "monitoring": MONITORED["monitoring"] | {"otlpEndpoint": f"http://127.0.0.1:{free_port()}"},
    "pod": {
        "env": [{"name": "RUST_LOG", "value": "info"}],
        "volumes": [{"name": "more", "secret": {"secretName": "clients"}}],
        "volumeMounts": [{"name": "more", "mountPath": "/more"}],
        "labels": {"team": "platform"}, "annotations": {"team": "platform"},
        "nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}}, "priorityClassName": "system-cluster-critical",
    },
}  # fmt: skip
VARIANTS = {"defaults": {}, "mesh encrypts": MESH_ENCRYPTS, "mesh does all": MESH_DOES_ALL, "everything": EVERYTHING}

REVIEW = {
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
}
SUBSCRIBE = {("landfall", "snapshots", "watch")}


def operator_kind(kind):
    """Enough of a Prometheus Operator's CRD for the API server to take its objects. It does not check their specs."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {
        "type": "object",
        "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


@pytest.fixture(scope="module")
def own_cluster():
    """Not the shared one: with no controllers, a namespace can never be removed."""
    with Cluster() as cluster:
        cluster.create(gpu_node("gpu"))
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", operator_kind(kind))
        wait_for("CRDs", lambda: len(cluster.api.call("GET", "/apis/monitoring.coreos.com/v1")["resources"]) == 2)
        yield cluster


@pytest.fixture
def release(own_cluster, tmp_path):
    release = Release(own_cluster, tmp_path)
    yield release
    for pod in release.pods:
        pod.stop()


def with_caller(release, values):
    """The values, with a new account `caller` bound to the chart's role."""
    return values | {"auth": values.get("auth", {}) | {"callers": [release.add_account("caller")]}}


def start(release, values):
    """Installs the chart and runs one pod of each tier. Returns the one that answers callers."""
    release.install(values)
    if "watchers" in values:
        release.start("-watcher").wait_until_ready()
    return release.start().wait_until_ready()


def saved(path, text):
    path.write_text(text)
    return path


def authority(release):
    return release.get("configmaps", f"{release.name}-ca")["data"]["ca.crt"]


def trust(release):
    return ["--ca-cert", saved(release.folder / "ca.crt", authority(release)), "--server-name", release.host]


def token(release, account, audience="landfall"):
    return ["--token-file", saved(release.folder / f"{account}-{audience}.token", release.token(account, audience))]


def ask(release, command, *flags, pod=None, scheme="https"):
    server = f"{scheme}://{release.route(release.name, 7070)}"
    return landfall(command, "--server", server, *flags, "-f", "-", "-o", "json", stdin=json.dumps(pod or gpu_pod()))


def assert_refused(result, reason):
    assert result.returncode != 0
    assert re.search(reason, result.stderr), result.stderr


def certificate(folder, name, signer=None):
    """The files of a TLS Secret: an authority, or else a certificate for NAME.example that `signer` signs."""
    files = {"tls.crt": folder / f"{name}.crt", "tls.key": folder / f"{name}.key"}
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name}", "-nodes"]
    command += ["-newkey", "rsa:2048", "-keyout", files["tls.key"], "-out", files["tls.crt"]]
    if signer:
        command += ["-CA", signer["tls.crt"], "-CAkey", signer["tls.key"]]
    command += ["-addext", f"subjectAltName=DNS:{name}.example" if signer else "basicConstraints=critical,CA:TRUE"]
    subprocess.run(command, check=True, capture_output=True)
    return files | {"ca.crt": (signer or files)["tls.crt"]}


def permissions(rules):
    return {it for rule in rules for it in product(rule["apiGroups"], rule["resources"], rule["verbs"])}


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_helm_and_the_api_server_find_no_fault(release, values):
    succeeded(helm("lint", "--strict", values=values))
    objects = render(values, release.name, release.name)
    templates = [it["spec"]["template"] for it in of_kind("Deployment", objects).values()]
    # Pod Security enforces nothing on a Deployment.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{number}"}, "spec": template["spec"]}
        for number, template in enumerate(templates)
    ]
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=name", "--filename=-"]
    created = release.kubectl("create", *strictly, stdin=yaml.safe_dump_all(objects + pods))
    assert len(created.split()) == len(objects + pods)


def test_the_chart_names_the_version_of_the_program():
    version = yaml.safe_load(succeeded(tool("helm", "show", "chart", CHART)))["appVersion"]
    assert landfall("--version").stdout.split() == ["landfall", version]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"auth": {"tokens": False}}, "Nothing would check callers"),
        ({"auth": {"allowUnauthenticated": True}}, "allowUnauthenticated has no effect"),
        ({"tls": {"enabled": False}}, "Tokens would travel unencrypted"),
        ({"auth": {"allowPlaintext": True}}, "allowPlaintext has no effect"),
        ({"tls": {"enabled": False}, "auth": {"tokens": False, "clientCASecret": "a"}}, "needs tls.enabled"),
        ({"auth": {"tokens": False, "clientCASecret": "a", "callers": [{"kind": "Group", "name": "a"}]}}, "nobody"),
        (TIERS | {"auth": {"clientCASecret": "a"}}, "Watchers would refuse their followers"),
        ({"auth": {"followerCertSecret": "a"}}, "followerCertSecret needs"),
        ({"tls": {"serverName": "a"}}, "serverName needs"),
        ({"expander": {"enabled": True}}, "Nothing could reach the expander"),
        ({"monitoring": {"serviceMonitor": {"enabled": True}}}, "Nothing could reach the metrics"),
        ({"monitoring": {"alerts": {"enabled": True}}}, "need the labels"),
        ({"autoscaling": {"enabled": True, "minReplicas": 11}}, "minReplicas is above"),
        ({"autoscaling": {"enabled": True}, "servers": {"resources": None}}, "requests.cpu"),
        ({"servers": {"replica": 3}}, "'replica' not allowed"),
        ({"watchers": {"maxConnectionAge": "long"}}, "/watchers/maxConnectionAge"),
    ],
)
def test_contradictory_and_mistyped_values_are_refused(values, complaint):
    assert_refused(helm("template", "landfall", values=values), complaint)


def test_the_manuals_flags_for_the_autoscaler_match_the_chart(tmp_path):
    manual = (CHART.parents[2] / "docs/autoscaling.md").read_text()
    values = yaml.safe_load(textwrap.dedent(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]))
    objects = render(values, namespace="landfall")
    host, port = re.search(r"--grpc-expander-url=(\S+):(\d+)", manual).groups()
    ports = of_kind("Service", objects)[host.split(".")[0]]["spec"]["ports"]
    assert {it["name"]: it["port"] for it in ports}["expander"] == int(port)
    assert "--expander-shadow" in json.dumps(of_kind("Deployment", objects))

    authority = re.search(r"kubectl -n landfall get configmap (\S+)", manual)[1]
    (tmp_path / "ca.crt").write_text(of_kind("ConfigMap", objects)[authority]["data"]["ca.crt"])
    (secret,) = of_kind("Secret", objects).values()
    certificate = base64.b64decode(secret["data"]["tls.crt"]).decode()
    succeeded(tool("openssl", "verify", "-CAfile", tmp_path / "ca.crt", "-verify_hostname", host, stdin=certificate))


def test_each_port_admits_only_its_own_peers():
    def admitted(values, name):
        rules = of_kind("NetworkPolicy", render(values))[name]["spec"]["ingress"]
        return {port["port"]: rule["from"] for rule in rules for port in rule["ports"]}

    anyone, servers = {"namespaceSelector": {}}, of_kind("Deployment", render(EVERYTHING))["landfall"]
    followers = {"podSelector": servers["spec"]["selector"]}
    assert admitted({}, "landfall") == {"grpc": [anyone]}
    assert admitted({"http": {"enabled": True}}, "landfall") == {"grpc": [anyone], "web": [anyone]}
    assert admitted(EVERYTHING, "landfall") == {"grpc": [anyone], "admin": [PROMETHEUS], "expander": [AUTOSCALER]}
    assert admitted(EVERYTHING, "landfall-watcher") == {"grpc": [followers], "admin": [PROMETHEUS]}


@pytest.mark.parametrize(
    ("values", "flag"), [(MESH_ENCRYPTS, "--allow-plaintext"), (MESH_DOES_ALL, "--allow-unauthenticated")]
)
def test_a_mesh_gets_the_flag_that_loopback_does_not_need(values, flag):
    deployments = of_kind("Deployment", render(values)).values()
    assert [flag in it["spec"]["template"]["spec"]["containers"][0]["args"] for it in deployments] == [True, True]


def test_accounts_can_do_what_their_tier_needs_and_no_more(release, own_cluster):
    read, server, watcher = permissions(own_cluster.read_rules()), release.name, f"{release.name}-watcher"
    release.add_account("anyone")

    def granted(*accounts):
        return [permissions(release.rules(it)) - permissions(release.rules("anyone")) for it in accounts]

    release.install({})
    eventually(lambda: granted(server), [read | REVIEW])
    release.install(TIERS)
    eventually(lambda: granted(server, watcher), [SUBSCRIBE | REVIEW, read | REVIEW])
    release.install(MESH_DOES_ALL)
    eventually(lambda: granted(server, watcher), [set(), read])


def test_an_upgrade_keeps_the_certificate_and_restarts_pods_only_for_a_change(release):
    def state():
        return release.get("secrets", f"{release.name}-tls")["data"], authority(release)

    release.install({})
    first = state()
    release.install({})
    assert release.deployment()["metadata"]["generation"] == 1
    release.install({"cluster": {"nodeGroups": NODE_GROUPS}})
    template = release.deployment()["spec"]["template"]
    release.install({"cluster": {"nodeGroups": NODE_GROUPS[:1]}})
    assert release.deployment()["spec"]["template"] != template
    assert state() == first


@pytest.mark.parametrize("values", [{}, TIERS], ids=["one tier", "two tiers"])
def test_only_a_bound_caller_is_answered(release, values):
    release.add_account("stranger")
    start(release, with_caller(release, values))
    assert output(ask(release, "filter", *trust(release), *token(release, "caller")))["nodes"] == ["gpu"]
    assert_refused(ask(release, "filter", *trust(release), *token(release, "stranger")), "placements")
    assert_refused(ask(release, "filter", *trust(release), *token(release, "caller", audience=None)), "token")
    assert_refused(ask(release, "filter", *trust(release)), "token")


def test_the_commands_of_the_notes_get_an_answer(release):
    commands = [line.strip() for line in release.install({}).splitlines() if re.match("  (kubectl|landfall) ", line)]
    server = release.start().wait_until_ready()
    # These two need a kubelet.
    script = "\n".join(it for it in commands if "rollout" not in it and "port-forward" not in it)
    script = script.replace("127.0.0.1:7070", server.addresses["grpc"]).replace("\nlandfall ", '\n"$1" ')
    shell = ["bash", "-ec", f'cd "$0"\n{script} -o json >status.json', release.folder, server.process.args[0]]
    succeeded(tool(*shell, kubeconfig=release.cluster.kubeconfig()))
    assert "snapshot" in json.loads((release.folder / "status.json").read_text())


def test_a_follower_is_alive_but_unready_until_it_has_a_snapshot(release):
    release.install(TIERS)
    watcher = release.start("-watcher")
    watcher.stop()
    follower = release.start()
    eventually(lambda: follower.probe("liveness"), 200)
    assert [follower.probe("startup"), follower.probe("readiness")] == [503, 503]


def test_a_mesh_can_take_over_encryption(release):
    start(release, with_caller(release, MESH_ENCRYPTS))
    assert output(ask(release, "filter", *token(release, "caller", audience=None), scheme="http"))["nodes"] == ["gpu"]
    assert_refused(ask(release, "filter", scheme="http"), "token")


def test_a_mesh_can_take_over_all_checks(release):
    follower = start(release, MESH_DOES_ALL)
    assert not follower.spec["automountServiceAccountToken"]
    assert output(ask(release, "filter", scheme="http"))["nodes"] == ["gpu"]


def test_with_everything_on_a_caller_needs_both_credentials_and_gets_the_settings(release, tmp_path):
    servers, clients = certificate(tmp_path, "servers"), certificate(tmp_path, "clients")
    caller = certificate(tmp_path, "caller", clients)
    release.add_secret("server", certificate(tmp_path, "landfall", servers))
    release.add_secret("follower", certificate(tmp_path, "follower", clients))
    release.add_secret("clients", clients)
    start(release, with_caller(release, EVERYTHING))

    trusting, bearer = ["--ca-cert", servers["ca.crt"], "--server-name", "landfall.example"], token(release, "caller")
    identity = ["--client-cert", caller["tls.crt"], "--client-key", caller["tls.key"]]
    assert_refused(ask(release, "filter", *trusting, *identity), "token")
    assert_refused(ask(release, "filter", *trusting, *bearer), "client certificate")

    flags, elsewhere = [*trusting, *identity, *bearer], {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    lenient = gpu_pod(nodeSelector=elsewhere, schedulerName="lenient")
    assert output(ask(release, "filter", *flags, pod=lenient))["nodes"] == ["gpu"]
    # The group is tainted, so this needs the toleration too.
    plan = output(ask(release, "plan", *flags, pod=gpu_pod(nodeSelector=elsewhere)))
    assert [it["group"] for it in plan["additions"]] == ["h100"]


@contextlib.contextmanager
def channel(release, port):
    credentials = grpc.ssl_channel_credentials(authority(release).encode())
    name = ("grpc.ssl_target_name_override", release.host)
    with grpc.secure_channel(release.route(release.name, port), credentials, [name]) as opened:
        yield opened


def count_one_of_each(release, server):
    """A counter with labels has no series until it counts."""
    draws_a_warning = gpu_pod(schedulerName="another")
    output(ask(release, "explain", *trust(release), *token(release, "caller"), pod=draws_a_warning))
    with channel(release, 7443) as expander:
        expander.unary_unary("/grpcplugin.Expander/BestOptions")(b"", timeout=30)
    with channel(release, 7070) as link, contextlib.ExitStack() as cleanup:
        # Calls whose requests never come. A server with one place has room for 16 of them.
        call, ended = link.stream_unary("/landfall.v1.PlacementService/Filter"), threading.Event()
        cleanup.callback(ended.set)
        bearer = [("authorization", f"Bearer {release.token('caller', 'landfall')}")]
        calls = [call.future(iter(ended.wait, True), metadata=bearer) for _ in range(17)]
        eventually(lambda: [it.code() for it in calls if it.done()], [grpc.StatusCode.UNAVAILABLE])
    Path(server.localize("/etc/landfall/tls/tls.crt")).write_text("no certificate")


def test_the_alerts_and_the_dashboard_use_only_metrics_and_labels_that_exist(release, serve):
    objects = render(MONITORED)
    alerts = of_kind("PrometheusRule", objects)["landfall"]["spec"]["groups"][0]["rules"]
    (dashboard,) = map(json.loads, of_kind("ConfigMap", objects)["landfall-dashboard"]["data"].values())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    (endpoint,) = of_kind("ServiceMonitor", objects)["landfall"]["spec"]["endpoints"]
    from_prometheus = {"namespace", "pod"} | {it["targetLabel"] for it in endpoint["relabelings"]}
    wanted = set()
    for query in (it["expr"] for it in alerts + targets):
        labels = re.findall(r'(\w+)[=!~]+"', query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        wanted |= set(product(re.findall(r"landfall_\w+", query), {"", *labels} - from_prometheus))
    assert ("landfall_call_duration_seconds_bucket", "le") in wanted

    server = start(release, with_caller(release, MONITORED | {"servers": {"maxCalls": 1, "threads": 1}}))
    count_one_of_each(release, server)
    # That port does not speak gRPC, so this follower counts errors of its source, and reconnects.
    follower = serve("--upstream", server.addresses[endpoint["port"]], wait=False)
    eventually(lambda: "serving probes" in follower.logged(), True)

    def served():
        metrics = server.fetch(endpoint["port"], endpoint["path"])[1]
        with contextlib.closing(http.client.HTTPConnection(follower.admin)) as link:
            link.request("GET", endpoint["path"])
            metrics += link.getresponse().read().decode()
        series = re.findall(r"^(\w+)(.*)", metrics, re.MULTILINE)
        return {(name, label) for name, rest in series for label in ["", *re.findall(r'(\w+)="', rest)]}

    eventually(lambda: wanted - served(), set())

"""A real control plane that a test can change, break and put back."""

import contextlib
import json
import signal
import uuid
from pathlib import Path

import yaml

from controlplane import ApiError, ControlPlane, address, wait_for

API_SERVER = "kube-apiserver"
RBAC = "rbac.authorization.k8s.io"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@contextlib.contextmanager
def frozen(process):
    """The process keeps its sockets open and says nothing, as one behind a broken network does."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def read_rule(*resources, groups=("",)):
    return {"apiGroups": list(groups), "resources": list(resources), "verbs": ["list", "watch"]}


class Cluster(ControlPlane):
    def __init__(self):
        super().__init__()
        self.flags = {}
        self.undo = contextlib.ExitStack()

    def spawn(self, program, *flags):
        self.flags[program] = flags
        if program == API_SERVER:
            (self.dir / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
            flags += ("--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log")
        super().spawn(program, *flags)

    @contextlib.contextmanager
    def api_server_down(self):
        self.stop(API_SERVER)
        try:
            yield
        finally:
            self.spawn(API_SERVER, *self.flags[API_SERVER])
            self.wait_until_ready()

    def wait_until_ready(self):
        wait_for("API server", lambda: self.api.text("GET", "/readyz") == "ok")

    def add(self, *objects):
        """Creates objects that last until `undo` is closed."""
        for obj in objects:
            self.create(obj)
            self.undo.callback(self.discard, obj)

    def discard(self, obj):
        with contextlib.suppress(ApiError):  # the test may have removed it
            self.remove(obj)

    def patch(self, obj, change, subresource=""):
        return self.api.call("PATCH", address(obj) + subresource, change)

    def read_rules(self, without=()):
        """The rules of the documented role, less the resources in `without`."""
        rules = yaml.safe_load((Path(__file__).parents[2] / "deploy/cluster-role.yaml").read_text())["rules"]
        return [rule | {"resources": [it for it in rule["resources"] if it not in without]} for rule in rules]


class Account:
    """A service account of its own for each watcher, so that its rights and its requests are its alone."""

    def __init__(self, cluster, without=(), rules=None, audiences=()):
        """It may read what Landfall does, less `without`, unless other `rules` are given."""
        self.cluster, name = cluster, f"landfall-{uuid.uuid4().hex}"
        self.user, accounts = f"system:serviceaccount:default:{name}", "/api/v1/namespaces/default/serviceaccounts"
        cluster.api.call("POST", accounts, {"metadata": {"name": name}})
        request = {"spec": {"audiences": list(audiences)}}
        self.token = cluster.api.call("POST", f"{accounts}/{name}/token", request)["status"]["token"]
        config = json.loads(cluster.kubeconfig().read_text())
        config["users"][0]["user"]["token"] = self.token
        self.kubeconfig = cluster.dir / f"{name}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        if rules := cluster.read_rules(without) if rules is None else rules:
            self.grant(*rules)

    def grant(self, *rules):
        """Returns a function that revokes the rules. Both wait for the API server's authorizer to follow."""
        named = {"name": uuid.uuid4().hex}
        role = {"kind": "ClusterRole", "metadata": named, "rules": rules}
        self.cluster.create(role)
        self.cluster.create({
            "kind": "ClusterRoleBinding", "metadata": named,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", **named},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": self.user}],
        })  # fmt: skip
        wait_for("permission", lambda: self.is_allowed(rules[0]))

        def revoke():
            self.cluster.remove(role)
            wait_for("revocation", lambda: not self.is_allowed(rules[0]))

        return revoke

    def is_allowed(self, rule, namespace=""):
        access = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]}
        review = {"spec": {"user": self.user, "resourceAttributes": access | {"namespace": namespace}}}
        reply = self.cluster.api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return reply["status"]["allowed"]

    def requests(self, stage="RequestReceived"):
        """What the API server's audit log says that this account has asked, in order."""
        *whole_lines, _ = (self.cluster.dir / "audit.log").read_text().split("\n")
        entries = (json.loads(line) for line in whole_lines if self.user in line)
        return [entry for entry in entries if entry["stage"] == stage]


class ClusterWithFlags(Cluster):
    """A cluster whose API server gets more flags."""

    def __init__(self, *flags):
        super().__init__()
        self.more_flags = flags

    def spawn(self, program, *flags):
        super().spawn(program, *flags, *(self.more_flags if program == API_SERVER else ()))

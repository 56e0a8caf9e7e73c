"""Bearer tokens, checked by a real API server."""

import json
import uuid

import grpc
import pytest

from cluster import API_SERVER, RBAC, Account, frozen
from objects import GPU, gpu_node, gpu_pod
from replica import eventually, landfall, output, refusal

ASK = {"apiGroups": ["landfall"], "resources": ["placements"], "verbs": ["get"]}
SUBSCRIBE = {"apiGroups": ["landfall"], "resources": ["snapshots"], "verbs": ["watch"]}
LIST_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
REVIEW = {
    "apiGroups": ["authentication.k8s.io", "authorization.k8s.io"],
    "resources": ["tokenreviews", "subjectaccessreviews"],
    "verbs": ["create"],
}
SECRET = "secret-project"


class Caller(Account):
    """A service account with only these rules."""

    def __init__(self, cluster, *rules, audiences=()):
        super().__init__(cluster, rules=rules, audiences=audiences)
        self.token_file = self.kubeconfig.with_suffix(".token")
        self.token_file.write_text(self.token + "\n")

    def run(self, replica, *arguments, pod=None):
        manifest = ["-f", "-"] if pod else []
        flags = ["--server", replica.url, "--token-file", self.token_file, *manifest]
        return landfall(*arguments, *flags, stdin=json.dumps(pod))

    def grant_in(self, namespace, rule):
        named, roles = {"name": uuid.uuid4().hex}, f"/apis/{RBAC}/v1/namespaces/{namespace}"
        self.cluster.api.call("POST", f"{roles}/roles", {"metadata": named, "rules": [rule]})
        self.cluster.api.call("POST", f"{roles}/rolebindings", {
            "metadata": named,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", **named},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": self.user}],
        })  # fmt: skip
        eventually(lambda: self.is_allowed(rule, namespace), True)


@pytest.fixture
def reviewer(account):
    account.grant(REVIEW)
    return account


@pytest.fixture
def guarded(serve, reviewer):
    return serve("--kubeconfig", reviewer.kubeconfig, "--kubernetes-auth")


def code_of(replica, token):
    metadata = [("authorization", f"Bearer {token}")] if token else []
    request = replica.encode("Filter", {"workload": {"shape": {}}})
    return replica.raw("Filter").future(request, metadata=metadata, timeout=30).code()


def reviews(account):
    return [it["objectRef"]["resource"] for it in account.requests() if it["verb"] == "create"]


def test_a_call_needs_a_good_token_and_the_permission_while_probes_need_neither(cluster, guarded):
    stranger = Caller(cluster)
    assert guarded.serving()
    assert code_of(guarded, None) == grpc.StatusCode.UNAUTHENTICATED
    assert code_of(guarded, stranger.token[:-4]) == grpc.StatusCode.UNAUTHENTICATED
    assert code_of(guarded, stranger.token) == grpc.StatusCode.PERMISSION_DENIED
    for method in guarded.methods:
        assert refusal(guarded.raw(method), b"").code() == grpc.StatusCode.UNAUTHENTICATED

    refused = stranger.run(guarded, "status")
    assert refused.returncode == 2
    assert stranger.user in refused.stderr
    assert '{apiGroups: ["landfall"], resources: ["placements"], verbs: ["get"]}' in refused.stderr

    stranger.grant(ASK)
    eventually(lambda: code_of(guarded, stranger.token), grpc.StatusCode.OK)
    assert stranger.token not in guarded.logged()


def test_answers_are_remembered(cluster, reviewer, guarded):
    caller = Caller(cluster, ASK, LIST_PODS)
    assert {code_of(guarded, caller.token) for _ in range(20)} == {grpc.StatusCode.OK}
    assert reviews(reviewer) == ["tokenreviews", "subjectaccessreviews", "subjectaccessreviews"]


def test_subscribing_is_a_permission_of_its_own_which_a_follower_presents(cluster, guarded, serve):
    asker, subscriber = Caller(cluster, ASK), Caller(cluster, SUBSCRIBE)
    assert '"snapshots"' in asker.run(guarded, "snapshot").stderr
    assert code_of(guarded, subscriber.token) == grpc.StatusCode.PERMISSION_DENIED

    follower = serve("--upstream", guarded.url, "--token-file", asker.token_file, wait=False)
    eventually(lambda: "PermissionDenied" in follower.logged(), True)
    assert not follower.serving()
    asker.token_file.write_text(subscriber.token)
    eventually(follower.serving, True)


def test_a_token_must_be_meant_for_the_audience(cluster, reviewer, serve):
    flags = ["--kubernetes-auth", "--auth-kubeconfig", reviewer.kubeconfig, "--token-audience", "landfall"]
    replica = serve("--demo", *flags)
    assert code_of(replica, Caller(cluster, ASK, audiences=["landfall"]).token) == grpc.StatusCode.OK
    for token in (Caller(cluster, ASK).token, Caller(cluster, ASK, audiences=["other"]).token, cluster.token):
        assert code_of(replica, token) == grpc.StatusCode.UNAUTHENTICATED


def test_if_tokens_cannot_be_checked_nobody_new_gets_in(cluster, account, serve):
    replica = serve("--demo", "--kubernetes-auth", "--auth-kubeconfig", account.kubeconfig)
    known, new = Caller(cluster, ASK), Caller(cluster, ASK)
    assert code_of(replica, known.token) == grpc.StatusCode.UNAVAILABLE
    assert "tokenreviews" in replica.logged()

    account.grant(REVIEW)
    assert code_of(replica, known.token) == grpc.StatusCode.OK
    with frozen(cluster.children[API_SERVER]):
        assert [code_of(replica, it.token) for it in (new, known)] == [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.OK]


def in_namespace(namespace, pod):
    return pod | {"metadata": pod["metadata"] | {"namespace": namespace}}


def test_pods_are_named_only_to_those_who_may_list_them(cluster, guarded):
    shunning = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "namespaceSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [shunning]}}
    holder = gpu_pod(SECRET, 4, nodeName="shared", affinity=affinity)
    ported = gpu_pod("wanting", 8)
    for pod in (holder, ported):
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
    urgent = gpu_pod("urgent", 8, priorityClassName="system-cluster-critical")
    claiming = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{SECRET}-0"}}]
    stateful, pending = gpu_pod(f"{SECRET}-0", 0, nodeName="shared", volumes=claiming), gpu_pod(f"{SECRET}-pending", 16)
    pods = [in_namespace("kube-public", it) for it in (holder, stateful, pending)]
    cluster.add(gpu_node("shared"), *pods, gpu_pod("ours", 4, nodeName="shared"))
    member, admin = Caller(cluster, ASK), Caller(cluster, ASK, LIST_PODS)
    member.grant_in("default", LIST_PODS)
    eventually(lambda: "default/ours" in member.run(guarded, "impact", "--drain", "shared").stdout, True)

    only_there = ["--candidates", "shared"]
    for arguments, pod in [
        (["explain", *only_there], ported),
        (["explain", *only_there], urgent),
        (["place", *only_there], ported),
        (["wait", "--timeout", "1s", *only_there], ported),
        (["impact", "--drain", "shared"], None),
    ]:
        shown, hidden = (it.run(guarded, *arguments, "-o", "json", pod=pod).stdout for it in (admin, member))
        assert f"kube-public/{SECRET}" in shown, arguments
        assert SECRET not in hidden, arguments
        assert "kube-public/(hidden)" in hidden, arguments

    for naming in (["explain", "kube-public/{}-pending"], ["impact", "--remove-pod", "kube-public/{}"]):
        real, guessed = (member.run(guarded, *(it.format(name) for it in naming)) for name in (SECRET, "guess"))
        assert (real.returncode, real.stderr) == (2, guessed.stderr)
        assert "permission to list the pods of kube-public" in real.stderr
    assert (
        output(admin.run(guarded, "explain", f"kube-public/{SECRET}-pending", "-o", "json"), 1)["requests"][0][
            "resource"
        ]
        == GPU
    )


def test_what_waits_and_what_must_move_are_hidden_too(cluster, guarded):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": SECRET, "uid": "1", "controller": True}
    running = [gpu_pod(f"{SECRET}-{node}", 1, nodeName=node) for node in ("left", "right")]
    for pod in running:
        pod["metadata"]["ownerReferences"] = [owner]
    cluster.add(gpu_node("left"), gpu_node("right"), *running, gpu_pod(f"{SECRET}-waiting", 64))
    outsider, insider = Caller(cluster, ASK), Caller(cluster, ASK, LIST_PODS)

    for arguments, pod in [(["repack"], gpu_pod()), (["forecast"], gpu_pod()), (["pending", "-A"], None)]:
        asked = [guarded, *arguments, "-o", "json"]
        eventually(lambda asked=asked, pod=pod: SECRET in insider.run(*asked, pod=pod).stdout, True)
        hidden = outsider.run(*asked, pod=pod)
        assert (hidden.returncode < 2, SECRET in hidden.stdout + hidden.stderr) == (True, False)

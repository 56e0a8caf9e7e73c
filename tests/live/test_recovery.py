"""After each fault, replicas catch up with what changed meanwhile."""

import json
from functools import partial

import pytest

from cluster import frozen
from objects import gpu_node, gpu_pod
from replica import assert_in_step, eventually


class Drift:
    """Takes the cluster away from the recorded one, so that only deletions and additions together bring it back."""

    def __init__(self, cluster, case):
        self.cluster, self.case = cluster, case
        self.extra = [gpu_node("extra"), gpu_pod("extra", gpus=1, nodeName="gpu-3")]
        self.missing = [case.object("cpu-2"), case.object("train-0")]
        cluster.add(*self.extra)
        for obj in self.missing:
            cluster.remove(obj)
        cluster.undo.callback(self.revert)

    def revert(self):
        while self.extra:
            self.cluster.remove(self.extra.pop())
        while self.missing:
            self.cluster.create(self.missing.pop())

    def assert_seen_by(self, *replicas):
        for replica in replicas:
            assert replica.feasible(gpu_pod()) == ["extra"]
            assert self.case.disagreement(replica)

    def assert_gone_from(self, *replicas):
        for replica in replicas:
            eventually(partial(self.case.disagreement, replica), None)
            eventually(replica.is_stale, False)


@pytest.fixture
def drift(cluster, basics):
    """List it before any replica, which then starts from the drifted cluster."""
    return Drift(cluster, basics)


def test_the_api_server_restarts(drift, cluster, watcher, follower):
    before = watcher.position()
    with cluster.api_server_down():
        drift.assert_seen_by(watcher, follower)
    drift.revert()
    drift.assert_gone_from(watcher, follower)
    assert_in_step(follower, watcher)
    assert watcher.position()["epoch"] == before["epoch"]


def test_a_watch_expires_with_deletions_missed(drift, cluster, account, watcher, follower):
    def watches(resource, since=0):
        asked = account.requests()[since:]
        return [it["requestURI"] for it in asked if it["verb"] == "watch" and it["objectRef"]["resource"] == resource]

    drift.assert_seen_by(watcher, follower)
    with frozen(watcher.process):
        # An API server's history begins where etcd is when it starts, which this write puts beyond the watcher.
        cluster.add({"kind": "Service", "metadata": {"name": "later"}, "spec": {"clusterIP": "None"}})
        with cluster.api_server_down():
            asked_before = len(account.requests())
        drift.revert()
    drift.assert_gone_from(watcher, follower)

    # The audit log has no response bodies, so make the watcher's own request again to see what it was told.
    for resource in ("nodes", "pods"):
        event = json.loads(cluster.api.text("GET", watches(resource, asked_before)[0]).splitlines()[0])
        assert (event["type"], event["object"].get("code")) == ("ERROR", 410)


def test_a_follower_fails_over_when_its_upstream_is_killed(drift, account, watcher, serve):
    spare = serve("--kubeconfig", account.kubeconfig)
    follower = serve("--upstream", watcher.url, "--upstream", spare.url)
    assert_in_step(follower, watcher)
    watcher.process.kill()
    drift.assert_seen_by(follower)
    drift.revert()
    drift.assert_gone_from(follower)
    assert_in_step(follower, spare)


def test_a_follower_fails_over_when_its_upstream_is_frozen(drift, account, watcher, serve):
    spare = serve("--kubeconfig", account.kubeconfig)
    follower = serve("--upstream", watcher.url, "--upstream", spare.url)
    assert_in_step(follower, watcher)
    with frozen(watcher.process):
        drift.revert()
        drift.assert_gone_from(follower)
        assert_in_step(follower, spare)
    drift.assert_gone_from(watcher)


def test_a_follower_returns_to_its_only_upstream_after_a_freeze(drift, watcher, follower):
    with frozen(watcher.process):
        drift.revert()
        eventually(lambda: "lost the upstream" in follower.logged(), True)
        drift.assert_seen_by(follower)
    drift.assert_gone_from(watcher, follower)
    assert_in_step(follower, watcher)


def test_a_stalled_subscriber_is_cut_off_and_delays_nobody(drift, cluster, watcher, follower, serve):
    stalled, node = serve("--upstream", watcher.url), gpu_node("bulky")
    cluster.add(node)
    with frozen(stalled.process):
        # 12 MB of deltas, several times what the connection's buffers hold.
        for turn in range(60):
            labels = {f"label-{at:057}": f"{turn:063}" for at in range(1500)}
            cluster.patch(node, {"metadata": {"labels": labels}})
        cluster.remove(node)
        drift.revert()
        drift.assert_gone_from(watcher, follower)
        eventually(lambda: "cutting off a subscriber" in watcher.logged(), True)
    drift.assert_gone_from(stalled)
    assert_in_step(stalled, watcher)

"""Every answer says how old it is, and a replica that cannot know says so."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode

from cluster import API_SERVER, frozen
from objects import gpu_node, gpu_pod
from replica import eventually, landfall, refusal

STALE_AFTER_SECONDS = 20
STALE_WITHIN_SECONDS = 30
OUTAGES = {
    "dead API server": lambda cluster: cluster.api_server_down(),
    "frozen API server": lambda cluster: frozen(cluster.children[API_SERVER]),
    "frozen etcd": lambda cluster: frozen(cluster.children["etcd"]),
}


def staleness(*replicas):
    return [replica.is_stale() for replica in replicas]


def readiness(*replicas):
    return [(replica.serving(), replica.probe("/readyz")) for replica in replicas]


def test_a_quiet_cluster_stays_fresh_and_is_only_read(account, watcher, follower):
    position, end = watcher.position(), time.monotonic() + STALE_AFTER_SECONDS + 5
    while time.monotonic() < end:
        assert staleness(watcher, follower) == [False, False]
        time.sleep(0.25)
    assert watcher.position() == follower.position() == position
    assert "lost the upstream" not in follower.logged()
    assert {request["verb"] for request in account.requests()} - {"get"} == {"list", "watch"}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_shows_and_then_passes(outage, cluster, basics, account, watcher, follower, serve):
    lenient = (watcher, follower)
    strict = (
        serve("--kubeconfig", account.kubeconfig, "--max-staleness", "18s"),
        serve("--upstream", watcher.url, "--max-staleness", "18s"),
    )
    with OUTAGES[outage](cluster):
        eventually(lambda: staleness(*lenient), [True, True], seconds=STALE_WITHIN_SECONDS)
        for replica in lenient:
            assert basics.disagreement(replica) is None
            assert int(replica.snapshot_info()["ageMs"]) >= STALE_AFTER_SECONDS * 1000
            refused = refusal(replica.snapshot_info, refuse_stale=True)
            assert (refused.code(), "stale" in refused.details()) == (StatusCode.UNAVAILABLE, True)
        eventually(lambda: readiness(*strict), [(False, 503)] * 2)
        assert [replica.probe("/healthz") for replica in strict] == [200, 200]
        assert readiness(*lenient) == [(True, 200)] * 2

    cluster.wait_until_ready()
    cluster.add(gpu_node("new"))
    eventually(lambda: staleness(*lenient), [False, False])
    eventually(lambda: readiness(*strict), [(True, 200)] * 2)
    eventually(lambda: follower.feasible(gpu_pod(), freshness={"refuse_stale": True}), ["new"])


def test_calls_are_unavailable_before_the_first_snapshot(cluster, account, serve):
    with frozen(cluster.children[API_SERVER]):
        watcher = serve("--kubeconfig", account.kubeconfig, wait=False)
        follower = serve("--upstream", watcher.url, wait=False)
        for replica in (watcher, follower):
            # A refused connection is UNAVAILABLE too, so wait for one and then read the message.
            for method in ("Filter", "Score", "Explain"):
                refused = refusal(replica.raw(method), b"", wait_for_ready=True, timeout=30)
                assert (refused.code(), "first snapshot" in refused.details()) == (StatusCode.UNAVAILABLE, True)
            assert landfall("status", "--server", replica.url).returncode == 2
            assert replica.probe("/healthz") == 200
        assert readiness(watcher, follower) == [(False, 503)] * 2
    eventually(lambda: readiness(watcher, follower), [(True, 200)] * 2)


def test_at_least_lets_a_caller_read_on_a_follower_what_it_saw_on_the_watcher(cluster, watcher, follower):
    with ThreadPoolExecutor() as pool:
        with frozen(follower.process):
            cluster.add(gpu_node("new"))
            eventually(lambda: watcher.feasible(gpu_pod()), ["new"])
            answer = pool.submit(follower.feasible, gpu_pod(), freshness={"at_least": watcher.position()})
        assert answer.result() == ["new"]


def test_at_least_refuses_a_position_that_the_replica_does_not_have(follower):
    here = follower.position()
    ahead, elsewhere = {**here, "revision": here["revision"] + 1}, {**here, "epoch": here["epoch"] + 1}
    assert refusal(follower.snapshot_info, at_least=ahead).code() == StatusCode.UNAVAILABLE
    assert refusal(follower.snapshot_info, at_least=elsewhere).code() == StatusCode.FAILED_PRECONDITION
    assert int(follower.snapshot_info(at_least={**here, "epoch": 0})["revision"]) == here["revision"]

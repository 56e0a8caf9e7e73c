"""Which changes at the API server change an answer, and which publish nothing."""

import pytest
from grpc import StatusCode

from objects import gpu_node, gpu_pod
from replica import eventually, refusal

NODE, RESIDENT, JOB = gpu_node("solo"), gpu_pod("resident", nodeName="solo"), gpu_pod()
NOON = "2025-01-01T12:00:00Z"
READY = {"type": "Ready", "status": "True"}
NODE["status"]["conditions"] = [READY]
RESTARTED = {"name": "main", "image": "trainer", "imageID": "", "ready": True, "restartCount": 3}
ANNOTATION = {"metadata": {"annotations": {"note": "of no interest"}}}
IRRELEVANT = {
    "node heartbeat": (NODE, {"status": {"conditions": [{**READY, "lastHeartbeatTime": NOON}]}}, "/status"),
    "node annotation": (NODE, ANNOTATION, ""),
    "pod readiness": (RESIDENT, {"status": {"phase": "Running", "conditions": [READY]}}, "/status"),
    "container restart": (RESIDENT, {"status": {"containerStatuses": [RESTARTED]}}, "/status"),
    "pod annotation": (RESIDENT, ANNOTATION, ""),
}


@pytest.fixture
def full_node(cluster):
    """List it before any replica, which then starts with no room for JOB."""
    cluster.add(NODE, RESIDENT)


@pytest.mark.parametrize("update", IRRELEVANT)
def test_an_irrelevant_update_publishes_no_revision(update, full_node, cluster, watcher, follower):
    obj, before = IRRELEVANT[update][0], watcher.position()
    following = {**before, "revision": before["revision"] + 1}
    stored_version = cluster.patch(obj, {"metadata": {}})["metadata"]["resourceVersion"]
    assert cluster.patch(*IRRELEVANT[update])["metadata"]["resourceVersion"] != stored_version
    assert refusal(watcher.snapshot_info, at_least=following).code() == StatusCode.UNAVAILABLE

    # A watch is ordered, so this shows that the update was read rather than still on its way.
    cluster.patch(obj, {"metadata": {"labels": {"relevant": "yes"}}})
    eventually(follower.position, following)
    assert watcher.position() == following


def test_a_pod_holds_its_gpus_until_it_finishes(full_node, cluster, follower):
    assert follower.feasible(JOB) == []
    cluster.patch(RESIDENT, {"status": {"phase": "Succeeded"}}, "/status")
    eventually(lambda: follower.feasible(JOB), ["solo"])


def test_a_cordon_takes_a_node_away(cluster, follower):
    cluster.add(NODE)
    eventually(lambda: follower.feasible(JOB), ["solo"])
    cluster.patch(NODE, {"spec": {"unschedulable": True}})
    eventually(lambda: follower.feasible(JOB), [])


def test_a_nominated_pod_holds_its_node_against_equal_and_lower_priorities(cluster, watcher, follower):
    nominee = gpu_pod("nominee", priorityClassName="system-cluster-critical")
    priorities = {
        "lower": JOB,
        "equal": gpu_pod(priorityClassName="system-cluster-critical"),
        "higher": gpu_pod(priorityClassName="system-node-critical"),
    }

    def fitting(replica):
        return [name for name, pod in priorities.items() if replica.feasible(pod) == ["solo"]]

    cluster.add(NODE, nominee)
    eventually(lambda: fitting(follower), ["lower", "equal", "higher"])

    cluster.patch(nominee, {"status": {"nominatedNodeName": "solo"}}, "/status")
    eventually(lambda: fitting(follower), ["higher"])
    assert fitting(watcher) == ["higher"]
    [blocker] = follower.ask("Explain", JOB, nodes=["solo"])["nodes"][0]["blockers"]
    assert blocker["nomination"]["pods"] == ["default/nominee"]
    assert follower.call("Filter", {"workload": {"pending_pod": "nominee"}})["nodes"] == ["solo"]

    cluster.patch(nominee, {"status": {"nominatedNodeName": None}}, "/status")
    eventually(lambda: fitting(follower), ["lower", "equal", "higher"])

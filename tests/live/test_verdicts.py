"""Whichever way objects reach a replica, it gives the real scheduler's verdicts."""

import pytest

from cluster import Account, Cluster
from objects import gpu_node, gpu_pod
from recorded import Recorded
from replica import eventually, landfall

CASES = ["admission-1", "preemption-1", "volumes-1", "edge-volume-limits", "devices-1"]


@pytest.mark.parametrize("name", CASES)
def test_recorded_verdicts_survive_every_path(name, serve, tmp_path):
    case = Recorded(name)
    with Cluster() as cluster:
        kubeconfig = Account(cluster).kubeconfig
        watched = serve("--kubeconfig", kubeconfig)
        from_deltas = serve("--upstream", watched.url)
        cluster.load(case.objects)
        listed = serve("--kubeconfig", kubeconfig)
        from_snapshot = serve("--upstream", listed.url)
        assert landfall("snapshot", "--kubeconfig", kubeconfig, "-o", tmp_path / "cluster.json").returncode == 0

        eventually(lambda: case.disagreement(from_deltas), None)
        assert case.disagreement(from_snapshot) is None
    assert case.disagreement(serve("--cluster", tmp_path / "cluster.json")) is None


CLAIM = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}}
CONTROLLER = {
    "selector": {"app": "old"},
    "template": {"metadata": {"labels": {"app": "old"}}, "spec": gpu_pod()["spec"]},
}
ATTACHMENT = {"attacher": "disk.example.com", "nodeName": "cpu-1", "source": {"persistentVolumeName": "data"}}
STORAGE = "/apis/storage.k8s.io/v1"
RARER_KINDS = {
    "ReplicationController": ("/api/v1/namespaces/default/replicationcontrollers", {"spec": CONTROLLER}),
    "CSIDriver": (f"{STORAGE}/csidrivers", {"spec": {"storageCapacity": True}}),
    "CSIStorageCapacity": (f"{STORAGE}/namespaces/default/csistoragecapacities", {"storageClassName": "fast"}),
    "VolumeAttachment": (f"{STORAGE}/volumeattachments", {"spec": ATTACHMENT}),
    "ResourceClaimTemplate": ("/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates", {"spec": CLAIM}),
}


@pytest.mark.parametrize("kind", RARER_KINDS)
def test_rarer_kinds_come_and_go(kind, cluster, follower):
    collection, body = RARER_KINDS[kind]
    cluster.api.call("POST", collection, {"metadata": {"name": "sample"}, **body})
    eventually(lambda: follower.status()["objects"].get(kind), 1)
    cluster.api.call("DELETE", f"{collection}/sample?propagationPolicy=Background")
    eventually(lambda: follower.status()["objects"].get(kind), None)


def test_a_follower_can_be_followed(cluster, basics, watcher, follower, serve):
    last = serve("--upstream", follower.url)
    assert basics.disagreement(last) is None
    cluster.add(gpu_node("new"))
    eventually(lambda: last.feasible(gpu_pod()), ["new"])
    assert last.position() == follower.position() == watcher.position()

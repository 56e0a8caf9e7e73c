"""A replica follows one history of one cluster, and notices when it is offered another."""

import json
import shutil
import time

import pytest

from cluster import API_SERVER, Cluster, frozen
from objects import gpu_node, gpu_pod
from replica import eventually, landfall, output

RECOVERY_SECONDS = 30


def snapshot(*source):
    return output(landfall("snapshot", *source))


def write_many(cluster, count):
    for turn in range(count):
        cluster.api.call("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"generateName": f"c{turn}-"}})


def restore(cluster, backup):
    for program in (API_SERVER, "etcd"):
        cluster.stop(program)
    shutil.rmtree(cluster.store)
    shutil.copytree(backup, cluster.store)
    for program in ("etcd", API_SERVER):
        cluster.spawn(program, *cluster.flags[program])
    cluster.wait_until_ready()


@pytest.mark.parametrize(
    ("writes_lost", "writes_after", "sign"),
    [(400, 0, "went back"), (40, 200, "has lost the change")],
    ids=["the resource version stays behind", "new writes pass the old resource version"],
)
def test_after_etcd_is_restored_the_index_equals_a_fresh_one(writes_lost, writes_after, sign, serve, tmp_path):
    with Cluster() as cluster:
        cluster.create(gpu_node("kept"))
        cluster.create(gpu_node("deleted-after-backup"))
        watcher = serve("--kubeconfig", cluster.kubeconfig())
        follower = serve("--upstream", watcher.url)
        epoch = watcher.position()["epoch"]

        with frozen(cluster.children["etcd"]):
            shutil.copytree(cluster.store, tmp_path / "backup")
        write_many(cluster, writes_lost)
        cluster.remove(gpu_node("deleted-after-backup"))
        cluster.create(gpu_node("added-after-backup"))
        eventually(lambda: follower.feasible(gpu_pod()), ["added-after-backup", "kept"])

        # The watcher probes every 5 s. It is frozen so that it cannot look before the new writes are in.
        time.sleep(8)
        with frozen(watcher.process):
            restore(cluster, tmp_path / "backup")
            cluster.create(gpu_pod("added-after-restore", nodeName="kept"))
            write_many(cluster, writes_after)
            fresh = snapshot("--kubeconfig", cluster.kubeconfig())

        eventually(lambda: snapshot("--server", follower.url), fresh, seconds=RECOVERY_SECONDS)
        assert follower.feasible(gpu_pod()) == ["deleted-after-backup"]
        assert follower.position()["epoch"] != epoch
        assert sign in watcher.logged()
        eventually(follower.is_stale, False)


def test_ordinary_changes_are_not_taken_for_a_restore(cluster, watcher):
    epoch = watcher.position()["epoch"]
    pod = gpu_pod("finishing", nodeName="new")
    for change in (
        lambda: cluster.add(gpu_node("new"), pod),
        lambda: cluster.patch(pod, {"status": {"phase": "Succeeded"}}, "/status"),
        lambda: cluster.remove(gpu_node("new")),
    ):
        change()
        time.sleep(11)  # One probe takes note of the change, and the next asks about it.
    assert watcher.position()["epoch"] == epoch


def test_answers_name_the_cluster_and_a_follower_refuses_another(cluster, watcher, serve, tmp_path):
    cluster_id = cluster.api.call("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    kube_system = {"kind": "Namespace", "metadata": {"name": "kube-system", "uid": "staging"}}
    (tmp_path / "staging.json").write_text(json.dumps([kube_system, gpu_node("of-staging")]))
    staging = serve("--cluster", tmp_path / "staging.json")
    follower = serve("--upstream", watcher.url, "--upstream", staging.url)
    assert [replica.snapshot_info()["clusterId"] for replica in (watcher, follower)] == [cluster_id] * 2

    watcher.process.kill()
    eventually(lambda: "refusing an upstream of another cluster" in follower.logged(), True)
    eventually(follower.is_stale, True)
    assert follower.snapshot_info()["clusterId"] == cluster_id
    assert follower.feasible(gpu_pod()) == []

"""The commands, asking a cluster through the kubeconfig with no server."""

import json

import pytest

from objects import GPU, gpu_node, gpu_pod
from replica import landfall, output


@pytest.fixture
def run(account):
    """Runs a command that names no source, so that it finds the cluster as kubectl would."""
    return lambda *arguments, **options: landfall(*arguments, kubeconfig=account.kubeconfig, **options)


def test_filter_lists_the_recorded_nodes(basics, run):
    pod, verdict = basics.query("toleration-and-affinity")
    assert output(run("filter", "-f", "-", "-o", "json", stdin=json.dumps(pod)))["nodes"] == verdict["feasible"]


def test_explain_gives_a_pending_pod_the_schedulers_message(cluster, basics, run):
    pod, verdict = basics.query("gpu-without-toleration")
    cluster.add(pod)
    for name in (pod["metadata"]["name"], verdict["pod"]):
        answer = output(run("explain", name, "-o", "json"), exit_code=1)
        assert answer["schedulerMessage"] == verdict["message"]

    cluster.add(gpu_node("new"))
    assert output(run("explain", verdict["pod"], "-o", "json"))["feasibleCount"] == 1


@pytest.mark.parametrize("name", ["no-such-pod", "train-0"], ids=["absent", "already on a node"])
def test_explain_fails_on_a_pod_that_is_not_pending(name, run):
    result = run("explain", name, "-o", "json")
    assert (result.returncode, result.stdout) == (2, "")
    assert name in result.stderr


def test_status_shows_the_source_and_the_gpus_by_model(cluster, run):
    cluster.add(gpu_node("a", "H100"), gpu_node("b", "H100"), gpu_node("c", "L4"), gpu_pod(gpus=3, nodeName="a"))
    status, server = output(run("status", "-o", "json")), f"127.0.0.1:{cluster.api.port}"
    assert server in status["source"]
    assert status["kubernetesVersion"] in cluster.api.call("GET", "/version")["gitVersion"]
    assert (int(status["snapshot"]["revision"]), status["snapshot"].get("stale", False)) == (1, False)
    assert [stock for stock in status["gpus"] if stock.get("model")] == [
        {"model": "H100", "resource": GPU, "nodes": 2, "total": 16, "free": 13, "unit": "GPU_UNIT_CARD"},
        {"model": "L4", "resource": GPU, "nodes": 1, "total": 8, "free": 8, "unit": "GPU_UNIT_CARD"},
    ]
    text = run("status").stdout
    assert [word for word in (server, "H100", "L4") if word not in text] == []


def test_a_snapshot_has_nothing_private_and_gives_the_same_answers(cluster, run, tmp_path):
    private = {
        "env": [{"name": "TOKEN", "value": "private-env"}],
        "command": ["private-command"],
        "args": ["private-arg"],
    }
    node, pods = gpu_node("solo"), [gpu_pod("running", nodeName="solo"), gpu_pod("pending")]
    for pod in pods:
        pod["spec"]["containers"][0].update(private)
        pod["spec"]["initContainers"] = [{"name": "setup", "image": "setup", **private}]
        pod["spec"]["volumes"] = [{"name": "keys", "secret": {"secretName": "private-secret"}}]
    for obj in (node, *pods):
        obj["metadata"]["annotations"] = {"note": "private-annotation"}
    cluster.add(node, *pods)

    file = tmp_path / "cluster.json"
    assert run("snapshot", "-o", file).returncode == 0
    assert [word for word in ("private", "TOKEN", "managedFields") if word in file.read_text()] == []
    question = ("explain", "pending", "-o", "json")
    live, offline = output(run(*question), exit_code=1), output(landfall(*question, "--cluster", file), exit_code=1)
    assert {**offline, "snapshot": None} == {**live, "snapshot": None}


def test_a_snapshot_of_a_follower_is_that_of_the_cluster(follower, run):
    copied, direct = output(landfall("snapshot", "--server", follower.url)), output(run("snapshot"))
    assert sorted(copied["items"], key=json.dumps) == sorted(direct["items"], key=json.dumps)

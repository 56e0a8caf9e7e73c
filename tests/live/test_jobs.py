"""Whole jobs against a real scheduler, and the tools that wait for room."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import Account, Cluster
from objects import GPU, gpu_node, gpu_pod
from recorded import Recorded
from replica import PATIENCE_SECONDS, binary, eventually

ROOT = Path(__file__).parents[2]
COPIES = "/api/v1/namespaces/default/pods?labelSelector=copy"
ANYWHERE = {"tolerations": [{"operator": "Exists"}]}


def job_of(pod, count):
    template = {"spec": {**pod["spec"], "restartPolicy": "Never"}}
    spec = {"parallelism": count, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}


def shape(requests, gpus=0, ports=(), **spec):
    pod = gpu_pod(gpus=gpus, **spec)
    pod["spec"]["containers"][0]["resources"]["requests"] = requests
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port} for port in ports]
    return pod


SETUP = {"name": "setup", "image": "setup", "resources": {"requests": {"cpu": "30"}}}
SHAPES = [
    shape({"cpu": "1"}, gpus=1, tolerations=[{"key": GPU, "operator": "Exists"}]),
    shape({"cpu": "20", "memory": "100Gi"}, gpus=3, **ANYWHERE),
    shape({"cpu": "3500m", "memory": "7Gi"}),
    shape({"cpu": "100m"}, ports=[8080], **ANYWHERE),
    shape({"memory": "90Gi"}, initContainers=[SETUP], **ANYWHERE),
]


def bound_by_scheduler(cluster, pod, offered):
    """How many of that many copies the scheduler binds. It takes them away again."""

    def copies():
        return cluster.api.call("GET", COPIES)["items"]

    for index in range(offered):
        cluster.create({**pod, "metadata": {"name": f"copy-{index}", "namespace": "default", "labels": {"copy": ""}}})
    eventually(lambda: sum("conditions" in copy["status"] for copy in copies()), offered)
    bound = sum("nodeName" in copy["spec"] for copy in copies())
    cluster.api.call("DELETE", f"{COPIES}&gracePeriodSeconds=0")
    return bound


def test_capacity_is_what_the_scheduler_binds_and_place_fits_no_more(serve):
    with Cluster() as cluster:
        cluster.load(Recorded("basics").objects)
        replica = serve("--kubeconfig", Account(cluster).kubeconfig)
        counts = [replica.ask("Capacity", pod)["count"] for pod in SHAPES]
        for pod, count in zip(SHAPES, counts, strict=True):
            assert replica.ask("Place", job_of(pod, count))["fits"]
            refusal = replica.ask("Place", job_of(pod, count + 1))
            assert (refusal.get("fits", False), refusal["proven"]) == (False, True)
        no_preemption = {"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
        cluster.start_scheduler("admin", {"profiles": [no_preemption]})
        assert [
            bound_by_scheduler(cluster, pod, count + 3) for pod, count in zip(SHAPES, counts, strict=True)
        ] == counts


@pytest.fixture
def run_until_room(cluster, tmp_path):
    """Runs a command on a job that has to wait, makes room once it has said so, and gives its exit status."""

    def run(command, first_line, **environment):
        holder = gpu_pod("holder", gpus=1, nodeName="one")
        holder["metadata"]["namespace"] = "default"
        cluster.add(gpu_node("one"), gpu_node("two"), holder)
        manifest = tmp_path / "job.json"
        manifest.write_text(json.dumps(job_of(gpu_pod(), 2)))
        environment |= {"KUBECONFIG": str(cluster.kubeconfig()), "PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        with subprocess.Popen([*command(), manifest], env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert first_line in process.stdout.readline()
                cluster.remove(holder)
                return process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()

    return run


def test_wait_follows_the_api_server(run_until_room):
    assert run_until_room(lambda: [binary(), "wait", "--timeout", "1m", "-f"], "NOT NOW") == 0


def test_the_example_submits_a_job_once_it_fits(cluster, account, serve, run_until_room, tmp_path):
    protos = sorted(ROOT.glob("proto/landfall/v1/*.proto"))
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos], check=True)

    def command():
        return [sys.executable, ROOT / "examples/submit.py", serve("--kubeconfig", account.kubeconfig).address]

    assert run_until_room(command, "train: 1 of 2 fit", PYTHONPATH=str(tmp_path)) == 0
    submitted = cluster.api.call("GET", "/apis/batch/v1/namespaces/default/jobs/train")
    assert submitted["spec"]["parallelism"] == 2

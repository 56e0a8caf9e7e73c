"""Landfall as its users meet it: a server to call, and a command to run."""

import contextlib
import http.client
import json
import os
import subprocess
import time

import grpc
import pytest

from service import Service

# Generous, because only a failing test waits this long.
PATIENCE_SECONDS = 60


def binary():
    return os.environ.get("LANDFALL") or pytest.exit("set LANDFALL to the path of the landfall program", returncode=2)


def landfall(*arguments, stdin="", kubeconfig=os.devnull):
    """Runs a command. KUBECONFIG is always set, so that no test can reach the developer's own cluster."""
    environment = {"KUBECONFIG": str(kubeconfig)}
    command = [binary(), *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )


def output(result, exit_code=0):
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def eventually(observe, expected, seconds=PATIENCE_SECONDS):
    """Polls `observe` until it gives `expected`."""
    deadline = time.monotonic() + seconds
    while (observed := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert observed == expected


def assert_in_step(*replicas):
    eventually(lambda: len({tuple(replica.position().values()) for replica in replicas}), 1)


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as refused:
        call(*arguments, **options)
    return refused.value


class Replica(Service):
    def __init__(self, *flags):
        super().__init__(binary(), list(map(str, flags)))
        self.url = f"http://{self.address}"

    def ask(self, method, pod, **fields):
        return self.call(method, {"workload": {"manifest": json.dumps(pod)}, **fields})

    def feasible(self, pod, **fields):
        return self.ask("Filter", pod, **fields).get("nodes", [])

    def snapshot_info(self, **freshness):
        return self.call("Filter", {"workload": {"shape": {}}, "freshness": freshness})["snapshot"]

    def is_stale(self):
        return self.snapshot_info().get("stale", False)

    def position(self):
        info = self.snapshot_info()
        return {"epoch": int(info["epoch"]), "revision": int(info["revision"])}

    def status(self):
        return output(landfall("status", "--server", self.url, "-o", "json"))

    def probe(self, path):
        """The HTTP status of an admin endpoint."""
        with contextlib.closing(http.client.HTTPConnection(self.admin, timeout=PATIENCE_SECONDS)) as link:
            link.request("GET", path)
            return link.getresponse().status

    def logged(self):
        # The process shares this file's offset, so a seek would make it overwrite its own lines.
        descriptor = self.log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode()

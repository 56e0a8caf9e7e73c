#!/usr/bin/env python3
"""Times a change from a real API server, through a watcher, to an answer of its follower.

    oracle/generate.py fleet 1 FLEET --nodes 5000 --bound 150000
    benches/propagation.py FLEET target/release/landfall

The change is a pod that takes a node's only GPU, or its deletion. It has arrived when the follower's Filter says so.
The first run on a case loads it into etcd, which takes minutes; later runs reuse that.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "oracle"))

import grpc

from controlplane import ApiError, ControlPlane, Json
from race import fleet, resident_mib
from service import Service

WARM_UP, NEW_FOLLOWERS, ARRIVAL_LIMIT_SECONDS = 20, 5, 60
# Lets the question reach the follower before the change is sent.
PAUSE_SECONDS = 0.02
NAME, GPU = "propagation-probe", "nvidia.com/gpu"
NODE: Json = {"kind": "Node", "metadata": {"name": NAME}, "status": {"capacity": {GPU: "1", "pods": "10"}}}
POD: Json = {
    "kind": "Pod",
    "metadata": {"name": NAME},
    "spec": {"nodeName": NAME, "containers": [{"name": "main", "image": "probe", "resources": {"limits": {GPU: "1"}}}]},
}
QUESTION: Json = {"workload": {"shape": {"gpus": 1}}, "candidates": {"names": [NAME]}}


@contextlib.contextmanager
def probe_node(plane: ControlPlane) -> Iterator[None]:
    def clear() -> None:
        for obj in (POD, NODE):
            with contextlib.suppress(ApiError):
                plane.remove(obj)

    clear()  # an interrupted run may have left them in the store
    plane.create(NODE)
    try:
        yield
    finally:
        clear()


def arrival(follower: Service, is_free: bool) -> float:
    """When the follower first says so. Each call waits there for the next revision, so nothing is polled."""
    deadline, revision = time.monotonic() + ARRIVAL_LIMIT_SECONDS, 0
    while time.monotonic() < deadline:
        try:
            answer = follower.call("Filter", {**QUESTION, "freshness": {"at_least": {"revision": revision}}})
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:  # which is how a wait of over a second ends
                raise
            continue
        if ("nodes" in answer) == is_free:
            return time.perf_counter()
        revision = int(answer["snapshot"]["revision"]) + 1
    raise TimeoutError(f"a change did not reach the follower in {ARRIVAL_LIMIT_SECONDS} s")


def time_changes(plane: ControlPlane, follower: Service, count: int) -> Iterator[tuple[float, float]]:
    """Seconds to each change's arrival, from just before its request and from its response."""
    arrival(follower, is_free=True)
    with ThreadPoolExecutor(1) as pool:
        for turn in range(count):
            is_deletion = turn % 2 == 1
            arrived = pool.submit(arrival, follower, is_free=is_deletion)
            time.sleep(PAUSE_SECONDS)
            sent = time.perf_counter()
            (plane.remove if is_deletion else plane.create)(POD)
            answered = time.perf_counter()
            yield arrived.result() - sent, arrived.result() - answered


def time_new_follower(binary: str, flags: list[str]) -> float:
    """An upper bound: the client tries to connect only every tenth of a second."""
    started = time.perf_counter()
    with Service(binary, flags):
        return time.perf_counter() - started


def report(label: str, seconds: tuple[float, ...]) -> None:
    median, p99 = statistics.median(seconds), statistics.quantiles(seconds, n=100, method="inclusive")[-1]
    print(f"{label:34} median {median * 1e3:6.1f} ms   p99 {p99 * 1e3:6.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path, help="a case of the `fleet` family")
    parser.add_argument("binary", help="the landfall program")
    parser.add_argument("--changes", type=int, default=1000, help="how many to time (default: %(default)s)")
    args = parser.parse_args()
    if args.changes < 2:
        parser.error("--changes must be at least 2")
    with fleet(args.case) as plane, probe_node(plane):
        started = time.perf_counter()
        with Service(args.binary, ["--kubeconfig", str(plane.kubeconfig())]) as watcher:
            print(f"{'watcher ready':34} {time.perf_counter() - started:.2f} s")
            follow = ["--upstream", watcher.address]
            starts = [time_new_follower(args.binary, follow) for _ in range(NEW_FOLLOWERS)]
            print(f"{'new follower ready':34} median {statistics.median(starts):.2f} s   slowest {max(starts):.2f} s")
            with Service(args.binary, follow) as follower:
                timings = list(time_changes(plane, follower, WARM_UP + args.changes))[WARM_UP:]
                from_request, from_response = zip(*timings, strict=True)
                report("on the follower, from the request", from_request)
                # Negative when the follower knows before the API server's own client does.
                report("on the follower, from the response", from_response)
                memory = (resident_mib(replica.process.pid) for replica in (watcher, follower))
                print(f"{'resident memory':34}", "watcher {} MiB   follower {} MiB".format(*memory))


if __name__ == "__main__":
    main()

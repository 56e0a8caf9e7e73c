"""Submits a job with kubectl, once Landfall says that all of its pods fit.

    pip install grpcio grpcio-tools
    stubs=$(mktemp -d)
    python -m grpc_tools.protoc -Iproto --python_out=$stubs --grpc_python_out=$stubs proto/landfall/v1/*.proto
    PYTHONPATH=$stubs python examples/submit.py localhost:7070 job.yaml

An answer reserves nothing: another job can take the room between the answer and the submission.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import grpc
from landfall.v1 import advice_pb2, jobs_pb2, placement_pb2_grpc, workload_pb2

PATIENCE_SECONDS = 3600


def verdicts(address: str, manifest: str) -> Iterator[jobs_pb2.PlaceResponse]:
    """A replica ends a watch with UNAVAILABLE when it stops or renews the connection, so this opens another."""
    request = jobs_pb2.WatchRequest(workload=workload_pb2.Workload(manifest=manifest))
    deadline = time.monotonic() + PATIENCE_SECONDS
    with grpc.insecure_channel(address) as channel:
        watch = placement_pb2_grpc.PlacementServiceStub(channel).Watch
        while True:
            try:
                yield from watch(request, timeout=deadline - time.monotonic())
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                print(f"warning: {error.details()}; trying again", file=sys.stderr)
                time.sleep(1)


def wait_for_room(address: str, manifest: str) -> bool:
    """False if the job could not fit even on an empty cluster."""
    for answer in verdicts(address, manifest):
        for warning in answer.warnings:
            print(f"warning: {warning.message}", file=sys.stderr)
        for pods in answer.pod_sets:
            print(f"{pods.name}: {pods.placed} of {pods.count} fit. {pods.obstacle.summary}", flush=True)
        if answer.verdict != advice_pb2.VERDICT_NOT_NOW:
            return bool(answer.fits)
    return False


def main(address: str, path: str) -> int:
    manifest = Path(path).read_text()
    if not wait_for_room(address, manifest):
        print("The job cannot fit on these nodes; not submitting it.")
        return 1
    return subprocess.run(["kubectl", "create", "-f", "-"], input=manifest, text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

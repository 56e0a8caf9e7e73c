#!/usr/bin/env python3
"""Asks the real kube-scheduler what each CEL selector in tests/cases/selectors.txt gives, and rewrites that file.

A line is an outcome and an expression. To add one, write `?` as its outcome and run this.
"""

import base64
import json
import urllib.request
import uuid
from pathlib import Path

from controlplane import ApiError, ControlPlane, Json, wait_for
from record import attempts

CASES = Path(__file__).parents[1] / "tests/cases"


def claim_for(name: str, expression: str) -> Json:
    request = {
        "deviceClassName": "gpu",
        "allocationMode": "ExactCount",
        "count": 1,
        "selectors": [{"cel": {"expression": expression}}],
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default", "uid": str(uuid.uuid4())},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}},
    }


def store_in_etcd(plane: ControlPlane, claim: Json) -> None:
    """An API server takes a release's new functions only one release later, though its scheduler evaluates them."""
    flags = plane.children["etcd"].args
    assert isinstance(flags, list)
    url = next(flag.split("=")[1] for flag in flags if flag.startswith("--listen-client-urls="))
    entry = {"key": f"/registry/resourceclaims/default/{claim['metadata']['name']}", "value": json.dumps(claim)}
    body = {field: base64.b64encode(text.encode()).decode() for field, text in entry.items()}
    urllib.request.urlopen(f"{url}/v3/kv/put", json.dumps(body).encode()).close()


def schedule(plane: ControlPlane, claim_name: str) -> str | None:
    """The outcome for a pod with this claim, or None if the scheduler has not seen the claim yet."""
    pod = {
        "kind": "Pod",
        "metadata": {"name": uuid.uuid4().hex},
        "spec": {
            "containers": [{"name": "main", "image": "job"}],
            "resourceClaims": [{"name": "gpu", "resourceClaimName": claim_name}],
        },
    }
    log = plane.dir / "kube-scheduler.log"
    offset = log.stat().st_size
    plane.create(pod)
    entries = wait_for("verdict", lambda: attempts(log, offset, pod), 60, 0.01)[0]
    plane.remove(pod)

    for message, fields in entries:
        if message.lower() == "plugin failed":  # a device was found, and the observer may not allocate it
            return "true"
        if message.startswith("Unable to schedule pod"):
            return "false" if "cannot allocate all claims" in fields["err"] else None
    return "error"


def judge(plane: ControlPlane, name: str, expression: str) -> str:
    claim = claim_for(name, expression)
    is_refused = False
    try:
        plane.create(claim)
    except ApiError:
        is_refused = True
        store_in_etcd(plane, claim)
    outcome: str = wait_for(f"verdict on {expression}", lambda: schedule(plane, name))
    return "refused" if is_refused and outcome == "error" else outcome


def main() -> None:
    path = CASES / "selectors.txt"
    lines = path.read_text().splitlines()
    with ControlPlane() as plane:
        plane.load(json.loads((CASES / "selectors.json").read_text())["items"])
        plane.start_scheduler("observer", {}, "--vmodule=schedule_one=10")
        for index, line in enumerate(lines):
            if line and not line.startswith("#"):
                expression = line.split(maxsplit=1)[1]
                lines[index] = f"{judge(plane, f'claim-{index}', expression):8}{expression}"
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

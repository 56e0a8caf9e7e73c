#!/usr/bin/env python3
"""Asks Explain about each pod of a case that fits nowhere, and the real scheduler about each changed manifest.

Exits 0 only if the scheduler finds as many nodes as each fix promises, 95% of the pods get a fix, and half get a
changed manifest.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from case import read_list, write_list
from controlplane import Json
from record import record
from service import Service, case_flags


def changed_manifests(binary: str, case: Path, counts: Counter[str]) -> list[tuple[Json, int]]:
    """Each changed pod, with the number of nodes that its fix says it opens."""
    changed: list[tuple[Json, int]] = []
    with Service(binary, case_flags(case)) as service:
        for pod in read_list(case / "pods.json"):
            answer = service.call("Explain", {"workload": {"manifest": json.dumps(pod)}})
            fixes = answer.get("fixes", [])
            rewritten = [(json.loads(fix["manifest"]), fix["opens"]) for fix in fixes if "manifest" in fix]
            counts.update(misfits="schedulerMessage" in answer, fixed=bool(fixes), rewritten=bool(rewritten))
            changed += rewritten
    return changed


def real_verdicts(case: Path, pods: list[Json]) -> list[Json]:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(case, Path(scratch) / "case", copy_function=shutil.copyfile)
        for number, pod in enumerate(pods):
            pod["metadata"]["name"] += f"-fix-{number}"
        write_list(copy / "pods.json", pods)
        return record(copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the landfall program")
    parser.add_argument("cases", nargs="+", type=Path, help="of the `nodes` and `pods` families")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    for case in args.cases:
        changed = changed_manifests(args.binary, case, counts)
        for (_, opens), verdict in zip(changed, real_verdicts(case, [pod for pod, _ in changed]), strict=True):
            is_proven = len(verdict.get("feasible", [])) == opens
            counts.update(manifests=1, proven=is_proven)
            if not is_proven:
                print(f"{case.name}: promised {opens} nodes, but the scheduler says {verdict}")
    misfits, fixed, rewritten = counts["misfits"], counts["fixed"], counts["rewritten"]
    print(f"of {misfits} pods that fit nowhere, {fixed} get a fix and {rewritten} a changed manifest")
    print(f"kube-scheduler confirms {counts['proven']} of {counts['manifests']} changed manifests")
    is_enough = misfits > 0 and fixed >= 0.95 * misfits and rewritten >= 0.5 * misfits
    sys.exit(0 if is_enough and counts["proven"] == counts["manifests"] else 1)


if __name__ == "__main__":
    main()

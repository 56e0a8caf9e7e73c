"""Reads and writes the files of a case. README.md describes them."""

import json
from pathlib import Path

from controlplane import Json


def compact(item: Json) -> str:
    return json.dumps(item, separators=(",", ":"))


def read_list(path: Path) -> list[Json]:
    items: list[Json] = json.loads(path.read_text())["items"]
    return items


def write_list(path: Path, items: list[Json]) -> None:
    """One object a line, so that grep finds a whole object and diffs stay small."""
    rows = ",\n".join(map(compact, items))
    path.write_text(f'{{"apiVersion":"v1","kind":"List","items":[\n{rows}\n]}}\n')


def read_flags(case: Path) -> list[str]:
    """The flags that tell Landfall which release the case was recorded with, and with which feature gates."""
    path = case / "flags"
    return path.read_text().split() if path.exists() else []


def read_verdicts(case: Path) -> list[Json]:
    return [json.loads(line) for line in (case / "verdicts.jsonl").read_text().splitlines()]


def write_verdicts(case: Path, verdicts: list[Json]) -> None:
    (case / "verdicts.jsonl").write_text("".join(compact(verdict) + "\n" for verdict in verdicts))

"""Writes a target's first inputs, made from the examples and the recorded cases:  seeds.py TARGET FOLDER"""

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[1]
SAMPLED_PODS, SAMPLED_OF_A_KIND = 12, 3
KINDS = ROOT / "crates/core/src/manifest/controllers/kinds.yaml"
KUEUE_CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]},
    "resources": {
        "excludeResourcePrefixes": ["example.com"],
        "transformations": [{"input": "nvidia.com/mig-1g.5gb", "strategy": "Replace", "outputs": {"memory": "5Gi"}}],
    },
}


def items(path: Path) -> list[Any]:
    return list(json.loads(path.read_text())["items"])


def sample(objects: list[Any], count: int) -> list[Any]:
    return random.sample(objects, min(count, len(objects)))


def quantity() -> Iterator[bytes]:
    yield from (b"1.5Gi", b"500m", b"-2e11", b"+.5k", b"9007199254740993")


def manifest() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in ROOT.glob("examples/*.yaml"))
    lists = yaml.safe_load((ROOT / "fuzz/kinds.yaml").read_text())
    lists += [[pod] for path in ROOT.glob("tests/cases/*/pods.json") for pod in sample(items(path), SAMPLED_PODS)]
    yield from (json.dumps({"kind": "List", "items": it}).encode() for it in lists)


def settings() -> Iterator[bytes]:
    files = [*ROOT.glob("tests/cases/*/scheduler.yaml"), *ROOT.glob("examples/node-groups*.yaml"), KINDS]
    documents = [yaml.safe_load(path.read_text()) for path in files] + [KUEUE_CONFIGURATION]
    yield from (json.dumps(document).encode() for document in documents)


def field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field, with its length padded to three bytes."""
    size = len(content)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content


def protobuf() -> Iterator[bytes]:
    recorded = map(json.loads, (ROOT / "tests/fixtures/encodings.jsonl").read_text().splitlines())
    objects = [(it["kind"], bytes.fromhex(digits)) for it, digits in recorded]
    nodes, pods = ([content for kind, content in objects if kind == wanted] for wanted in ("Node", "Pod"))
    for pod in pods:
        options = (field(1, field(1, name) + b"\x10\x02" + field(5, pod)) for name in (b"a", b"b"))
        templates = (field(3, field(1, name) + field(2, random.choice(nodes))) for name in (b"a", b"b"))
        yield b"".join([*options, *templates])


def stream() -> Iterator[bytes]:
    for case in ROOT.glob("tests/cases/*/"):
        cluster = items(case / "cluster.json")
        for pod in sample(items(case / "pods.json"), SAMPLED_OF_A_KIND):
            by_kind = ([it for it in cluster if it["kind"] == kind] for kind in {it["kind"] for it in cluster})
            objects = [it for alike in by_kind for it in sample(alike, SAMPLED_OF_A_KIND)]
            changes = [{"kind": it["kind"], "apply": it} for it in objects]
            gone = random.choice(objects)
            name = {key: gone["metadata"].get(key, "") for key in ("namespace", "name")}
            bodies: list[tuple[int, dict[str, Any]]] = [
                (1, {"snapshot": {"changes": changes[::2], "more": True}}),
                (1, {"snapshot": {"changes": changes[1::2]}}),
                (2, {"delta": {"changes": [{"kind": gone["kind"], "delete": name}, random.choice(changes)]}}),
                (2, {"heartbeat": {}}),
            ]
            messages = [{"position": {"epoch": 1, "revision": at}, "ageMs": 1, **body} for at, body in bodies]
            yield json.dumps({"messages": messages, "pod": pod}).encode()


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    seeds = {it.__name__: it for it in (quantity, manifest, settings, protobuf, stream)}[target]
    for number, seed in enumerate(seeds()):
        (Path(folder) / f"seed-{number}").write_bytes(seed)

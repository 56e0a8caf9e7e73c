#!/usr/bin/env python3
"""Prints the pods and nodes of some cases as a real API server encodes them: a line of [JSON, protobuf in hex] each."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, unknown_fields

from case import read_list
from controlplane import ApiError, ControlPlane, Json, address

PREREQUISITES = ("Namespace", "PriorityClass", "RuntimeClass")
MAGIC, RAW_FIELD = b"k8s\x00", 2


def protobuf(plane: ControlPlane, obj: Json) -> bytes:
    """The stored object without the API server's envelope, which is how Cluster Autoscaler sends one."""
    reply = plane.api.raw("GET", address(obj), accept="application/vnd.kubernetes.protobuf")
    envelope = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(reply.removeprefix(MAGIC)))
    return bytes(next(field.data for field in envelope if field.field_number == RAW_FIELD))


def field_paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from field_paths(inner, f"{path}.{key if key.isalpha() else '*'}")
    elif isinstance(value, list):
        for inner in value:
            yield from field_paths(inner, path)
    yield path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--all", action="store_true", help="also objects that bring no new field")
    args = parser.parse_args()
    objects = [obj for case in args.cases for name in ("cluster.json", "pods.json") for obj in read_list(case / name)]
    seen: set[str] = set()
    with ControlPlane() as plane:
        prerequisites = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["kind"] in PREREQUISITES}
        for obj in prerequisites.values():
            with contextlib.suppress(ApiError):  # two cases can each have a default class
                plane.load([obj])
        for obj in (obj for obj in objects if obj.get("kind") in ("Pod", "Node")):
            paths = set(field_paths(obj, obj["kind"]))
            if paths <= seen and not args.all:
                continue
            with contextlib.suppress(ApiError):  # some are invalid on purpose
                plane.create(obj)
                stored = plane.api.call("GET", address(obj))
                stored["metadata"].pop("managedFields", None)
                print(json.dumps([stored, protobuf(plane, obj).hex()], separators=(",", ":")))
                plane.remove(obj)
                seen |= paths


if __name__ == "__main__":
    main()

"""The base of every family: a mixed GPU cluster, and pods that ask things of nodes."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from controlplane import Json

T = TypeVar("T")

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
GPU, MIG, PRODUCT = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.product"
ZONES = ["zone-a", "zone-b", "zone-c"]
NAMESPACES = {"default": "platform", "vision": "research", "speech": "research", "serving": "product"}
APPS = ["trainer", "loader", "cache", "web", "ps", "notebook"]
IMAGES = {
    "pytorch/pytorch:2.5": 7_800_000_000,
    "vllm:latest": 640_000_000,
    "nginx:1.27": 70_000_000,
    "pause:3": 700_000,
}
SHAPES = [  # product, GPU memory in MiB, cpu, memory, extended resources
    ("NVIDIA-H100-80GB-HBM3", 81559, "191450m", "2052348Mi", {GPU: "8", "hugepages-2Mi": "4Gi", "rdma/ib": "8"}),
    ("NVIDIA-A100-SXM4-40GB", 40960, "95690m", "1148212344Ki", {GPU: "8"}),
    ("NVIDIA-A100-SXM4-80GB", 81920, "48", "340Gi", {GPU: "0", MIG: "14"}),
    ("NVIDIA-L4", 23034, "47810m", "192G", {GPU: "4"}),
    ("Tesla-T4", 15360, "7910m", "29077528Ki", {GPU: "1"}),
    (None, 0, "63770m", "256Gi", {}),
    (None, 0, "15890m", "61Gi", {"hugepages-2Mi": "1Gi"}),
]
TAINTS = [
    ("dedicated", "ml", "NoSchedule"),
    ("dedicated", "ci", "NoSchedule"),
    ("spot", "true", "PreferNoSchedule"),
    ("old-driver", "", "PreferNoSchedule"),
    ("maintenance", "true", "NoExecute"),
    ("node.kubernetes.io/not-ready", "", "NoExecute"),
    ("node-role.kubernetes.io/control-plane", "", "NoSchedule"),
]
LABEL_VALUES = {
    ZONE: ZONES,
    PRODUCT: [shape[0] for shape in SHAPES if shape[0]],
    "disktype": ["ssd", "nvme", "hdd", ""],
    "kubernetes.io/arch": ["amd64", "arm64"],
}


def obj(api: str, kind: str, name: str, namespace: str | None = None, **body: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


class NodeRules(random.Random):
    """Everything decided by a node and the pod alone: taints, labels, resources, ports, images."""

    GPU_APPETITE = 0.3

    def __init__(self, seed: int, nodes: int, bound: int) -> None:
        super().__init__(seed)
        self.config: Json | None = None
        self.nodes = [self.node(i) for i in range(nodes)]
        self.bound = bound

    def odds(self, chance: float) -> bool:
        return self.random() < chance

    def some(self, items: Sequence[T], most: int) -> list[T]:
        return self.sample(items, self.randint(1, min(most, len(items))))

    def node_name(self) -> str:
        return str(self.choice(self.nodes)["metadata"]["name"])

    def node(self, i: int) -> Json:
        product, gpu_memory, cpu, memory, extended = self.choice(SHAPES)
        name, zone = f"node-{i:04}", self.choice(ZONES)
        labels = {HOST: name, "kubernetes.io/arch": "arm64" if self.odds(0.1) else "amd64"}
        if self.odds(0.93):
            labels |= {ZONE: zone, RACK: f"{zone}-r{i // 48}-{self.randrange(3)}"}
        if self.odds(0.6):
            labels["disktype"] = self.choice(LABEL_VALUES["disktype"])
        taints = list({(t[0], t[2]): t for t in TAINTS if self.odds(0.2 if t[2][0] == "P" else 0.05)}.values())
        if product:
            labels |= {PRODUCT: product, "nvidia.com/gpu.memory": str(gpu_memory) if self.odds(0.95) else "80Gi"}
            taints += [(GPU, "present", "NoSchedule")] * self.odds(0.7)
        spec: Json = {"unschedulable": True} if self.odds(0.05) else {}
        taints += [("node.kubernetes.io/unschedulable", "", "NoSchedule")] * (bool(spec) and self.odds(0.7))
        spec["taints"] = [{"key": k, "value": v, "effect": e} for k, v, e in taints]
        room = {"cpu": cpu, "memory": memory, "ephemeral-storage": self.choice(["47060071478", "900Gi"]), **extended}
        room["pods"] = "4" if self.odds(0.08) else "110"
        images = [{"names": [image], "sizeBytes": size} for image, size in IMAGES.items() if self.odds(0.35)]
        node = obj("v1", "Node", name, spec=spec, status={"capacity": room, "allocatable": room, "images": images})
        node["metadata"]["labels"] = labels
        return node

    def container(self, name: str, big: bool) -> Json:
        requests: Json = {}
        if self.odds(0.8):
            requests["cpu"] = self.choice(["0", "100m", "0.25", "1", "1500m", "2"] + ["8", "24", "60", "0.0005"] * big)
        if self.odds(0.8):
            requests["memory"] = self.choice(["128Mi", "1Gi", "1.5Gi", "2G", "400m"] + ["64Gi", "2e11", "0.3Ti"] * big)
        if self.odds(0.1):
            requests["ephemeral-storage"] = self.choice(["1Gi", "10G"] + ["100Gi"] * big)
        resources = {"limits": requests} if self.odds(0.25) else {"requests": requests}
        image = self.choice([*IMAGES, "vllm", "registry.example.com:5000/team/job"])
        container: Json = {"name": name, "image": image, "resources": resources}
        if self.odds(0.08):
            number = self.choice([8080, 29500])
            port: Json = {"containerPort": number, "hostPort": number + 10 * int(name[1:]) + (name[0] == "i")}
            port |= self.choice([{}, {}, {"protocol": "UDP"}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])
            container["ports"] = [port]
        return container

    def pod(self, name: str, big: bool) -> Json:
        spec: Json = {
            "containers": [self.container(f"c{i}", big and not i) for i in range(self.choice([1, 1, 1, 2, 3]))]
        }
        if self.odds(0.25):
            spec["initContainers"] = [
                self.container(f"i{i}", big and self.odds(0.3)) for i in range(self.randint(1, 3))
            ]
            for container in spec["initContainers"]:
                container |= {"restartPolicy": "Always"} if self.odds(0.4) else {}
        elif self.odds(0.05):
            spec["resources"] = {"requests": self.choice([{"cpu": "6"}, {"cpu": "3", "memory": "20Gi"}])}
            spec["containers"] = [{"name": "c0", "image": "pause:3", "resources": {}}]
        elif self.odds(0.05):
            port = {"containerPort": self.choice([8080, 29500])}
            spec |= {
                "hostNetwork": True,
                "containers": [{"name": "c0", "image": "pause:3", "resources": {}, "ports": [port]}],
            }
        pod = obj("v1", "Pod", name, self.choice(list(NAMESPACES)), spec=spec)
        pod["metadata"]["labels"] = {"app": self.choice(APPS), "revision": self.choice("12")}
        return pod

    def bound_pod(self, i: int, free: dict[str, Json]) -> Json:
        pod, node = self.pod(f"bound-{i}", big=self.odds(0.1)), self.node_name()
        pod["spec"]["nodeName"] = node
        for resource, left in free[node].items():
            if left and self.odds(self.GPU_APPETITE):
                free[node][resource] -= (taken := min(left, self.choice([1, 1, 2, 4])))
                pod["spec"]["containers"][0]["resources"].setdefault("limits", {})[resource] = str(taken)
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=i * 7919 % 1_000_003)
        phase = self.choices(["Running", "Pending", "Succeeded", "Failed"], [88, 4, 5, 3])[0]
        pod["status"] = {"phase": phase, "startTime": started.strftime("%Y-%m-%dT%H:%M:%SZ")}
        if phase == "Running" and self.odds(0.04):
            pod["metadata"]["deletionTimestamp"] = pod["status"]["startTime"]
        return pod

    def cluster(self) -> list[Json]:
        spaces = [obj("v1", "Namespace", name) for name in NAMESPACES]
        for space, org in zip(spaces, NAMESPACES.values(), strict=True):
            space["metadata"]["labels"] = {"org": org}
        free = {
            node["metadata"]["name"]: {k: int(v) for k, v in node["status"]["allocatable"].items() if k in (GPU, MIG)}
            for node in self.nodes
        }
        return [*spaces, *self.nodes, *(self.bound_pod(i, free) for i in range(self.bound))]

    def toleration(self) -> Json:
        key, value, effect = self.choice([*TAINTS, ("node.kubernetes.io/unschedulable", "", "NoSchedule")])
        forms: list[Json] = [
            {"key": key, "value": value, "effect": effect},
            {"key": key, "operator": "Equal", "value": value},
            {"key": key, "operator": "Exists"},
            {"key": key, "value": "other", "effect": effect},
            {"key": key, "effect": effect},
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300},
            {"operator": "Exists", "effect": effect},
            {"operator": "Exists"},
        ]
        return self.choice(forms)

    def node_term(self) -> Json:
        if self.odds(0.03):
            return {}
        term: Json = {"matchExpressions": [self.node_expression() for _ in range(self.choice([1, 1, 2, 3]))]}
        if self.odds(0.1):
            field = {
                "key": "metadata.name",
                "operator": self.choice(["In", "In", "NotIn"]),
                "values": [self.node_name()],
            }
            return {"matchFields": [field], **(term if self.odds(0.3) else {})}
        return term

    def node_expression(self) -> Json:
        operator = self.choice(["In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        if operator in ("Gt", "Lt"):
            return {
                "key": "nvidia.com/gpu.memory",
                "operator": operator,
                "values": [self.choice(["16000", "40960", "81000"])],
            }
        key = self.choice(list(LABEL_VALUES))
        values = {"values": self.some(LABEL_VALUES[key], 3)} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def query(self, i: int) -> Json:
        pod = self.pod(f"query-{i}", big=True)
        spec, resources = pod["spec"], pod["spec"]["containers"][0]["resources"]
        spec["tolerations"] = [self.toleration() for _ in range(self.choice([0, 0, 1, 2, 4]))]
        if self.odds(0.6):
            wanted: Json = {MIG: self.choice([1, 7])} if self.odds(0.12) else {GPU: self.choice([1, 1, 1, 2, "4", 8])}
            wanted |= {"rdma/ib": 1} if self.odds(0.08) else {}
            resources.setdefault("limits", {}).update(wanted)
            spec["tolerations"] += [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}] * self.odds(0.8)
        if self.odds(0.05) and any("cpu" in side for side in resources.values()):
            resources.setdefault("limits", {})["hugepages-2Mi"] = self.choice(["512Mi", "2Gi"])
        if self.odds(0.2):
            spec["nodeSelector"] = {key: self.choice(LABEL_VALUES[key]) for key in self.some(list(LABEL_VALUES), 2)}
        rules: Json = {}
        if self.odds(0.35):
            terms = [self.node_term() for _ in range(self.choice([1, 1, 2, 3]))]
            rules["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}
        if self.odds(0.4):
            rules["preferredDuringSchedulingIgnoredDuringExecution"] = [
                {"weight": self.randint(1, 100), "preference": self.node_term()} for _ in range(self.randint(1, 3))
            ]
        if rules:
            spec["affinity"] = {"nodeAffinity": rules}
        return pod

"""What a cluster's operator sets: admission objects, scheduler profiles and priorities."""

from controlplane import Json
from families.nodes import APPS, GPU, NAMESPACES, ZONE, obj
from families.pods import PodRules


class Admission(PodRules):
    """Adds what other objects do to a pod: LimitRange, RuntimeClass, default spreading by owner or Service."""

    def cluster(self) -> list[Json]:
        limits = {
            "type": "Container",
            "defaultRequest": {"cpu": "700m", "memory": "3Gi"},
            "default": {"cpu": "64", "memory": "400Gi"},
        }
        ceiling = {"type": "Container", "max": {"cpu": "24"}}
        scheduling = {
            "nodeSelector": {"example.com/sandbox": "true"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        }
        for node in self.nodes:
            node["metadata"]["labels"] |= {"example.com/sandbox": "true"} if self.odds(0.5) else {}
        extra = [
            obj("v1", "LimitRange", "defaults", "vision", spec={"limits": [limits]}),
            obj("v1", "LimitRange", "ceiling", "speech", spec={"limits": [ceiling]}),
            obj("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"),
            obj("node.k8s.io/v1", "RuntimeClass", "kata", handler="kata", scheduling=scheduling,
                overhead={"podFixed": {"cpu": "1250m", "memory": "2Gi"}}),
        ]  # fmt: skip
        for space in NAMESPACES:
            for app in ("web", "cache"):
                extra.append(obj("v1", "Service", app, space, spec={"selector": {"app": app}, "ports": [{"port": 80}]}))
            for kind, app in (("ReplicaSet", "loader"), ("StatefulSet", "ps")):
                template = {
                    "metadata": {"labels": {"app": app}},
                    "spec": {"containers": [{"name": "c", "image": "pause:3"}]},
                }
                extra.append(
                    obj(
                        "apps/v1",
                        kind,
                        app,
                        space,
                        spec={"selector": {"matchLabels": {"app": app}}, "template": template},
                    )
                )
        return super().cluster() + extra

    def query(self, i: int) -> Json:
        pod = super().query(i)
        if self.odds(0.35):
            pod["spec"]["runtimeClassName"] = self.choice(["nvidia", "kata", "kata"])
        app = pod["metadata"]["labels"]["app"]
        if kind := {"loader": "ReplicaSet", "ps": "StatefulSet"}.get(app):
            pod["metadata"]["ownerReferences"] = [
                {"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": "1", "controller": True}
            ]
        return pod


class Profiles(PodRules):
    """A tuned scheduler: bin packing, other weights, a disabled plugin, added affinity."""

    def __init__(self, seed: int, nodes: int, bound: int) -> None:
        super().__init__(seed, nodes, bound)
        resources = [{"name": name, "weight": self.randint(1, 5)} for name in ("cpu", "memory", GPU)]
        strategy: Json = {
            "type": ["MostAllocated", "RequestedToCapacityRatio", "LeastAllocated"][seed % 3],
            "resources": resources,
        }
        if seed % 3 == 1:
            points = zip((0, self.randint(30, 80), 100), (0, self.randint(4, 10), self.randint(2, 10)), strict=True)
            strategy["requestedToCapacityRatio"] = {"shape": [{"utilization": u, "score": s} for u, s in points]}
        prefer = [{"weight": 40, "preference": {"matchExpressions": [{"key": "disktype", "operator": "Exists"}]}}]
        default_spread = [{"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]
        optional: Json = {
            "NodeResourcesBalancedAllocation": {"resources": [{**r, "weight": 1} for r in resources]},
            "InterPodAffinity": {
                "hardPodAffinityWeight": self.choice([0, 30]),
                "ignorePreferredTermsOfExistingPods": self.odds(0.5),
            },
            "NodeAffinity": {"addedAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": prefer}},
            "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": default_spread},
        }
        args = {"NodeResourcesFit": {"scoringStrategy": strategy}} | {
            k: v for k, v in optional.items() if self.odds(0.6)
        }
        score = {
            "enabled": [{"name": "NodeResourcesFit", "weight": self.randint(2, 9)}],
            "disabled": [{"name": "ImageLocality"}],
        }
        profile = {
            "schedulerName": "default-scheduler",
            "plugins": {"score": score},
            "pluginConfig": [{"name": name, "args": value} for name, value in args.items()],
        }
        self.config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [profile],
        }


class Preemption(PodRules):
    """A full cluster with priorities and disruption budgets."""

    GPU_APPETITE = 0.95

    def cluster(self) -> list[Json]:
        api = "scheduling.k8s.io/v1"
        values = {"spot": -10, "batch": 100, "interactive": 1000, "production": 10000}
        extra = [obj(api, "PriorityClass", name, value=value) for name, value in values.items()]
        extra.append(obj(api, "PriorityClass", "patient", value=5000, preemptionPolicy="Never"))
        for space in NAMESPACES:
            for app in self.some(APPS, 3):
                spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
                status = {
                    "disruptionsAllowed": self.randint(0, 1),
                    "currentHealthy": 2,
                    "desiredHealthy": 1,
                    "expectedPods": 2,
                }
                extra.append(obj("policy/v1", "PodDisruptionBudget", app, space, spec=spec, status=status))
        return super().cluster() + extra

    def bound_pod(self, i: int, free: dict[str, Json]) -> Json:
        pod = super().bound_pod(i, free)
        pod["spec"]["priorityClassName"] = self.choice(["spot", "batch", "batch", "interactive", "production"])
        return pod

    def query(self, i: int) -> Json:
        pod = super().query(i)
        pod["spec"]["priorityClassName"] = self.choice(["batch", "interactive", "production", "production", "patient"])
        pod["spec"].pop("nodeSelector", None)
        if self.odds(0.6):
            pod["spec"].get("affinity", {}).pop("nodeAffinity", None)
        pod["spec"]["containers"][0]["resources"].setdefault("limits", {})[GPU] = self.choice([1, 2, 4, 4, 8])
        pod["spec"]["tolerations"].append({"key": GPU, "operator": "Exists"})
        return pod

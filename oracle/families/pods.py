"""Pods that attract, repel and spread among other pods."""

from collections.abc import Sequence

from controlplane import Json
from families.nodes import APPS, HOST, NAMESPACES, RACK, ZONE, NodeRules


class PodRules(NodeRules):
    """Adds what depends on other pods: inter-pod affinity and topology spread."""

    def selector(self) -> Json:
        forms: list[Json] = [
            {"matchLabels": {"app": self.choice(APPS)}},
            {"matchLabels": {"app": self.choice(APPS), "revision": self.choice("12")}},
            {"matchExpressions": [{"key": "app", "operator": "In", "values": self.some(APPS, 2)}]},
            {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": self.some(APPS, 5)}]},
            {"matchExpressions": [{"key": "leader", "operator": self.choice(["Exists", "DoesNotExist"])}]},
            {},
        ]
        return self.choices(forms, [10, 3, 3, 1, 1, 0.5])[0]

    def pod_term(self, keys: Sequence[str]) -> Json:
        term: Json = {
            "topologyKey": self.choice(keys),
            **({"labelSelector": self.selector()} if self.odds(0.97) else {}),
        }
        if self.odds(0.15):
            term["namespaces"] = self.some(list(NAMESPACES), 2)
        if self.odds(0.2):
            term["namespaceSelector"] = self.choice([{}, {"matchLabels": {"org": "research"}}])
        return term

    def add_pod_affinity(self, pod: Json, hard: float, soft: float, repel_keys: Sequence[str]) -> None:
        for kind, keys in (("podAffinity", [HOST, RACK, ZONE]), ("podAntiAffinity", repel_keys)):
            rules: Json = {}
            if self.odds(hard):
                terms = [self.pod_term(keys) for _ in range(self.choice([1, 1, 1, 2]))]
                rules["requiredDuringSchedulingIgnoredDuringExecution"] = terms
            if self.odds(soft):
                rules["preferredDuringSchedulingIgnoredDuringExecution"] = [
                    {"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term([HOST, RACK, ZONE])}
                    for _ in range(self.randint(1, 2))
                ]
            if rules:
                pod["spec"].setdefault("affinity", {})[kind] = rules

    def bound_pod(self, i: int, free: dict[str, Json]) -> Json:
        pod = super().bound_pod(i, free)
        self.add_pod_affinity(pod, 0.06, 0.08, [HOST, HOST, HOST, RACK])
        return pod

    def spread(self, pod: Json, key: str, when: str) -> Json:
        own = self.odds(0.7)
        selector = {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}} if own else self.selector()
        rule: Json = {
            "maxSkew": self.choice([1, 1, 2, 3]),
            "topologyKey": key,
            "whenUnsatisfiable": when,
            "labelSelector": selector,
        }
        rule |= {"matchLabelKeys": ["revision"]} if own and self.odds(0.2) else {}
        rule |= {"minDomains": self.choice([2, 4])} if when == "DoNotSchedule" and self.odds(0.2) else {}
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            rule |= {policy: self.choice(["Honor", "Ignore"])} if self.odds(0.25) else {}
        return rule

    def query(self, i: int) -> Json:
        pod = super().query(i)
        self.add_pod_affinity(pod, 0.18, 0.25, [HOST, HOST, RACK, ZONE])
        if self.odds(0.12):  # the first pod of a group that wants to be with itself
            pod["metadata"]["labels"]["job"] = "new"
            term: Json = {
                "topologyKey": RACK,
                "labelSelector": {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}},
            }
            term |= self.choice(
                [{"matchLabelKeys": ["job"]}, {"matchLabelKeys": ["revision"]}, {"mismatchLabelKeys": ["revision"]}]
            )
            pod["spec"].setdefault("affinity", {})["podAffinity"] = {
                "requiredDuringSchedulingIgnoredDuringExecution": [term]
            }
        if self.odds(0.45):
            pairs = [(key, when) for key in (HOST, ZONE, RACK) for when in ("DoNotSchedule", "ScheduleAnyway")]
            pod["spec"]["topologySpreadConstraints"] = [self.spread(pod, *pair) for pair in self.some(pairs, 3)]
        return pod

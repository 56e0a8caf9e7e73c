"""The cluster on which speed is measured."""

from controlplane import Json
from families.nodes import APPS, GPU, HOST, IMAGES, LABEL_VALUES, NAMESPACES, PRODUCT, RACK, ZONE, ZONES, NodeRules, obj


class Fleet(NodeRules):
    """A large ordinary cluster for speed: replicas of many small apps, one app in fifty kept apart by host.

    No two queries are alike. Their `class` label is gpu (node rules only), spread (also rules
    about other pods) or nofit.
    """

    REPLICAS = 50

    def apart(self, app: str) -> Json:
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
        return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    def plain(self, name: str, app: int, resources: Json) -> Json:
        container = {"name": "main", "image": list(IMAGES)[app % len(IMAGES)], "resources": resources}
        pod = obj("v1", "Pod", name, list(NAMESPACES)[app % len(NAMESPACES)], spec={"containers": [container]})
        pod["metadata"]["labels"] = {
            "app": f"app-{app}",
            "pod-template-hash": f"{app * 7919:x}",
            "tier": APPS[app % len(APPS)],
        }
        return pod

    def bound_pod(self, i: int, free: dict[str, Json]) -> Json:
        app, node = i // self.REPLICAS, self.node_name()
        resources: Json = {"requests": {"cpu": f"{50 + app % 7 * 40}m", "memory": f"{128 + app % 5 * 128}Mi"}}
        if free[node].get(GPU) and self.odds(0.08):
            free[node][GPU] -= 1
            resources["limits"] = {GPU: "1"}
        pod = self.plain(f"bound-{i}", app, resources)
        pod["spec"] |= {"nodeName": node, **({"affinity": self.apart(f"app-{app}")} if app % 50 == 0 else {})}
        return pod

    def query(self, i: int) -> Json:
        kind, app = ("gpu", "spread", "nofit")[i % 3], self.randrange(self.bound // self.REPLICAS)
        requests = {"cpu": f"{500 + i}m", "memory": f"{self.randint(1024, 8192)}Mi"}
        pod = self.plain(
            f"query-{i}",
            app,
            {"requests": requests, "limits": {GPU: 16 if kind == "nofit" else self.choice([1, 1, 2])}},
        )
        pod["metadata"]["labels"]["class"] = kind
        products = {"key": PRODUCT, "operator": "In", "values": self.sample(LABEL_VALUES[PRODUCT], 4)}
        zone = {"key": ZONE, "operator": "In", "values": [self.choice(ZONES)]}
        rules = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [products]}]},
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": self.randint(1, 100), "preference": {"matchExpressions": [zone]}}
            ],
        }
        pod["spec"] |= {"tolerations": [{"key": GPU, "operator": "Exists"}], "affinity": {"nodeAffinity": rules}}
        if kind == "spread":
            selector = {"matchLabels": {"app": f"app-{app}"}}
            pod["spec"]["affinity"] |= self.apart(f"app-{app}")
            pod["spec"]["topologySpreadConstraints"] = [
                {"maxSkew": 5, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector},
                {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector},
            ]
        return pod

"""Pods with device claims."""

from controlplane import Json
from families.nodes import GPU, MIG, PRODUCT, NodeRules, obj


class Devices(NodeRules):
    """GPUs through Dynamic Resource Allocation: slices, classes, CEL selectors, constraints, shared claims."""

    API, DRIVER, CLAIMS = "resource.k8s.io/v1", "gpu.nvidia.com", 60

    def request(self, name: str) -> Json:
        product = self.choice(["h100", "a100", "l4"])
        tests = [
            f"device.attributes['{self.DRIVER}'].productName.lowerAscii().matches('^.*{product}.*$')",
            f"device.capacity['{self.DRIVER}'].memory.compareTo(quantity('{self.choice([20, 40, 79])}Gi')) >= 0",
            f"device.attributes['{self.DRIVER}'].driverVersion.isGreaterThan(semver('560.0.0'))",
            f"device.attributes['{self.DRIVER}'].index in [0, 1, 2, 3]",
        ]
        wanted: Json = {
            "deviceClassName": self.DRIVER,
            "selectors": [{"cel": {"expression": t}} for t in tests if self.odds(0.2)],
        }
        if self.odds(0.15):
            return {
                "name": name,
                "firstAvailable": [{"name": "many", **wanted, "count": 8}, {"name": "few", **wanted, "count": 2}],
            }
        return {
            "name": name,
            "exactly": wanted | ({"allocationMode": "All"} if self.odds(0.1) else {"count": self.choice([1, 1, 2, 4])}),
        }

    def cluster(self) -> list[Json]:
        is_gpu = {"cel": {"expression": f"device.driver == '{self.DRIVER}'"}}
        extra = [obj(self.API, "DeviceClass", self.DRIVER, spec={"selectors": [is_gpu]})]
        for node in self.nodes:
            name, labels = node["metadata"]["name"], node["metadata"]["labels"]
            common = {
                "productName": {"string": labels.get(PRODUCT)},
                "driverVersion": {"version": self.choice(["550.90.7", "570.86.15"])},
            }
            memory = {"memory": {"value": labels.get("nvidia.com/gpu.memory", "").replace("80Gi", "81920") + "Mi"}}
            devices: list[Json] = [
                {
                    "name": f"gpu-{i}",
                    "attributes": {**common, "index": {"int": i}, "numa": {"int": i // 4}},
                    "capacity": memory,
                }
                for i in range(int(node["status"]["allocatable"].pop(GPU, 0)))
            ]
            if devices:
                pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
                extra.append(
                    obj(
                        self.API,
                        "ResourceSlice",
                        name,
                        spec={"driver": self.DRIVER, "nodeName": name, "pool": pool, "devices": devices},
                    )
                )
            extra += [self.allocated(name, device["name"]) for device in devices if self.odds(0.25)]
        self.shared = [item["metadata"]["name"] for item in extra if item["kind"] == "ResourceClaim"]
        for i in range(self.CLAIMS):
            spec: Json = {"requests": [self.request(f"r{j}") for j in range(self.choice([1, 1, 2]))]}
            # A constraint against allocationMode All is a scheduler error, not a verdict.
            if self.odds(0.25) and not any("allocationMode" in r.get("exactly", {}) for r in spec["requests"]):
                spec["constraints"] = [{"matchAttribute": f"{self.DRIVER}/numa"}]
            extra.append(obj(self.API, "ResourceClaim", f"claim-{i}", "default", spec={"devices": spec}))
        return super().cluster() + extra

    def allocated(self, node: str, device: str) -> Json:
        result = {"request": "r", "driver": self.DRIVER, "pool": node, "device": device}
        where = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
        status = {
            "allocation": {"devices": {"results": [result]}, "nodeSelector": where},
            "reservedFor": [{"resource": "pods", "name": "holder", "uid": "1"}],
        }
        spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": self.DRIVER}}]}}
        return obj(self.API, "ResourceClaim", f"held-{node}-{device}", "default", spec=spec, status=status)

    def query(self, i: int) -> Json:
        pod = super().query(i)
        claim = self.choice(self.shared) if self.odds(0.1) else f"claim-{self.randrange(self.CLAIMS)}"
        pod["metadata"]["namespace"] = "default"
        pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimName": claim}]
        pod["spec"]["tolerations"].append({"key": GPU, "operator": "Exists"})
        for resource in (GPU, MIG):
            pod["spec"]["containers"][0]["resources"].get("limits", {}).pop(resource, None)
        return pod

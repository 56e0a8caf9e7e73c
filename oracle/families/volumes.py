"""Pods with persistent volumes."""

from collections.abc import Sequence

from controlplane import Json
from families.nodes import GPU, HOST, ZONE, ZONES, NodeRules, obj


class Volumes(NodeRules):
    """Claims that pin a pod: zonal and local volumes, late binding, attach limits, single-pod access."""

    DRIVER, CLAIMS = "disk.example.com", 40

    def volume(self, name: str, storage_class: str, mode: str, where: Json | None) -> Json:
        spec: Json = {
            "capacity": {"storage": self.choice(["100Gi", "1Ti"])},
            "accessModes": [mode],
            "storageClassName": storage_class,
        }
        spec |= (
            {"local": {"path": "/mnt/scratch"}}
            if storage_class == "local"
            else {"csi": {"driver": self.DRIVER, "volumeHandle": name}}
        )
        spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}}} if where else {}
        return obj("v1", "PersistentVolume", name, spec=spec, status={"phase": "Available"})

    def claim(self, i: int) -> list[Json]:
        name, bound = f"claim-{i}", i < self.CLAIMS * 0.7
        mode = "ReadWriteOncePod" if bound and self.odds(0.2) else "ReadWriteOnce"
        storage_class = "zonal" if bound else self.choice(["local", "local", "zonal", "anywhere", "immediate"])
        size = "50Gi" if bound else self.choice(["50Gi", "500Gi"])
        spec: Json = {
            "accessModes": [mode],
            "storageClassName": storage_class,
            "resources": {"requests": {"storage": size}},
        }
        claim = obj("v1", "PersistentVolumeClaim", name, "default", spec=spec)
        if not bound:
            return [claim]
        zone, by_label = self.choice(ZONES), self.odds(0.25)
        volume = self.volume(
            f"pv-{i}", storage_class, mode, None if by_label else {"key": ZONE, "operator": "In", "values": [zone]}
        )
        volume["metadata"]["labels"] = {ZONE: zone} if by_label else {}
        volume["spec"]["claimRef"], volume["status"] = {"namespace": "default", "name": name}, {"phase": "Bound"}
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        spec["volumeName"], claim["status"] = f"pv-{i}", {"phase": "Bound"}
        return [volume, claim]

    def cluster(self) -> list[Json]:
        api, late = "storage.k8s.io/v1", {"volumeBindingMode": "WaitForFirstConsumer"}
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ZONES[:2]}]}]
        extra = [
            obj(api, "StorageClass", "zonal", provisioner=self.DRIVER, allowedTopologies=zones, **late),
            obj(api, "StorageClass", "anywhere", provisioner=self.DRIVER, **late),
            obj(api, "StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **late),
            obj(api, "StorageClass", "immediate", provisioner=self.DRIVER),
        ]
        for node in self.nodes:
            name = node["metadata"]["name"]
            driver = {"name": self.DRIVER, "nodeID": name, "allocatable": {"count": self.choice([1, 2, 25])}}
            extra.append(obj(api, "CSINode", name, spec={"drivers": [driver]}))
            if self.odds(0.4):
                extra.append(
                    self.volume(
                        f"local-{name}", "local", "ReadWriteOnce", {"key": HOST, "operator": "In", "values": [name]}
                    )
                )
        return super().cluster() + extra + [item for i in range(self.CLAIMS) for item in self.claim(i)]

    def mount(self, pod: Json, claims: Sequence[int]) -> Json:
        pod["metadata"]["namespace"] = "default"
        pod["spec"]["volumes"] = [
            {"name": f"v{i}", "persistentVolumeClaim": {"claimName": f"claim-{i}"}} for i in claims
        ]
        return pod

    def bound_pod(self, i: int, free: dict[str, Json]) -> Json:
        pod = super().bound_pod(i, free)
        return self.mount(pod, [i]) if i < self.CLAIMS // 2 else pod

    def query(self, i: int) -> Json:
        pod = super().query(i) if self.odds(0.3) else self.pod(f"query-{i}", big=False)
        pod["spec"].setdefault("tolerations", [{"key": GPU, "operator": "Exists"}])
        return self.mount(pod, self.sample(range(self.CLAIMS + 1), self.choice([1, 1, 2])))

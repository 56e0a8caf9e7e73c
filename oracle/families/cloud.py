"""The cluster on which speed is measured, as a cloud runs it."""

from controlplane import Json
from families.fleet import Fleet
from families.nodes import GPU, PRODUCT, obj

DISK_DRIVER, GPU_DRIVER = "disk.example.com", "gpu.nvidia.com"
STORAGE, DEVICES = "storage.k8s.io/v1", "resource.k8s.io/v1"
PODS_PER_DISK, WAITING_CLAIMS = 30, 1500


def volume_claim(name: str, namespace: str) -> Json:
    size = {"requests": {"storage": "50Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": size}
    return obj("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def attach_disk(pod: Json) -> list[Json]:
    """Makes the pod mount a bound claim. Returns the volume and the claim."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    claim = volume_claim(name, namespace)
    claim["status"] = {"phase": "Bound"}
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    claim["spec"]["volumeName"] = name
    spec = {
        "capacity": {"storage": "50Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "disk",
        "csi": {"driver": DISK_DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": name},
    }
    return [obj("v1", "PersistentVolume", name, spec=spec, status={"phase": "Bound"}), claim]


def published_by_drivers(node: Json) -> list[Json]:
    """The node's CSINode and, if it has GPUs, its ResourceSlice."""
    name = node["metadata"]["name"]
    disks = {"name": DISK_DRIVER, "nodeID": name, "allocatable": {"count": 25}}
    objects = [obj(STORAGE, "CSINode", name, spec={"drivers": [disks]})]

    devices = []
    for card in range(int(node["status"]["allocatable"].get(GPU, 0))):
        attributes = {
            "productName": {"string": node["metadata"]["labels"][PRODUCT]},
            "uuid": {"string": f"{name}-{card}"},
            "numa": {"int": card // 4},
        }
        devices.append({"name": f"gpu-{card}", "attributes": attributes})
    if devices:
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": GPU_DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        objects.append(obj(DEVICES, "ResourceSlice", name, spec=spec))
    return objects


class Cloud(Fleet):
    """The fleet with attach limits, a disk for one pod in thirty, and its GPUs offered through DRA too.

    It adds two classes of query: volume (mounts a claim that waits for it) and claim (asks DRA for GPUs).
    """

    def device_claim(self, number: int) -> Json:
        model = self.choice(["h100", "a100", "l4"])
        selector = f"device.attributes['{GPU_DRIVER}'].productName.lowerAscii().matches('{model}')"
        exactly = {
            "deviceClassName": GPU_DRIVER,
            "count": self.choice([1, 2, 4]),
            "selectors": [{"cel": {"expression": selector}}],
        }
        constraints = [{"matchAttribute": f"{GPU_DRIVER}/numa"}] if number % 2 else []
        devices = {"requests": [{"name": "r", "exactly": exactly}], "constraints": constraints}
        return obj(DEVICES, "ResourceClaim", f"gpus-{number}", "default", spec={"devices": devices})

    def cluster(self) -> list[Json]:
        objects = super().cluster()
        for pod in objects[-self.bound :: PODS_PER_DISK]:
            objects += attach_disk(pod)

        waits = "WaitForFirstConsumer"
        objects.append(obj(STORAGE, "StorageClass", "disk", provisioner=DISK_DRIVER, volumeBindingMode=waits))
        is_gpu = {"cel": {"expression": f"device.driver == '{GPU_DRIVER}'"}}
        objects.append(obj(DEVICES, "DeviceClass", GPU_DRIVER, spec={"selectors": [is_gpu]}))
        for node in self.nodes:
            objects += published_by_drivers(node)
        for number in range(WAITING_CLAIMS):
            objects += [volume_claim(f"data-{number}", "default"), self.device_claim(number)]
        return objects

    def query(self, i: int) -> Json:
        turn, position = divmod(i, 5)
        pod = super().query(3 * turn + (position if position < 3 else 0))
        metadata, spec = pod["metadata"], pod["spec"]
        metadata["name"] = f"query-{i}"
        number = turn % WAITING_CLAIMS
        if position == 3:
            metadata["namespace"], metadata["labels"]["class"] = "default", "volume"
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{number}"}}]
        if position == 4:
            metadata["namespace"], metadata["labels"]["class"] = "default", "claim"
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": f"gpus-{number}"}]
            del spec["containers"][0]["resources"]["limits"]
        return pod

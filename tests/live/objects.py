"""Small Kubernetes objects to add to a cluster or to ask about."""

GPU = "nvidia.com/gpu"


def gpu_node(name, model="H100"):
    """Eight GPUs and no taint. The `basics` case taints all its GPU nodes, so a `gpu_pod` fits only on these."""
    resources = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, f"{GPU}.product": model}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def gpu_pod(name="job", gpus=8, **spec):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: str(gpus)}}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container], **spec}}

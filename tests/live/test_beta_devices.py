"""A cluster that serves Dynamic Resource Allocation only at a beta version, as Kubernetes 1.32 and 1.33 do."""

import pytest

from cluster import Account, ClusterWithFlags
from objects import gpu_node, gpu_pod
from replica import eventually

DRIVER = "gpu.example.com"
WANTED = {
    "deviceClassName": "gpu",
    "count": 2,
    "selectors": [{"cel": {"expression": f"device.attributes['{DRIVER}'].model == 'H100'"}}],
}


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_devices_and_claims_are_read_at_the_only_version_that_is_served(version, serve):
    group = f"resource.k8s.io/{version}"
    flags = [
        "--emulated-version=1.33",
        "--feature-gates=DynamicResourceAllocation=true",
        f"--runtime-config={group}=true",
    ]

    def device(name, model):
        fields = {"attributes": {"model": {"string": model}}}
        return {"name": name} | ({"basic": fields} if version == "v1beta1" else fields)

    request = {"name": "gpu"} | (WANTED if version == "v1beta1" else {"exactly": WANTED})
    claim_spec = {"devices": {"requests": [request]}}
    from_claim = gpu_pod(gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimName": "pair"}])
    from_template = gpu_pod(gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "pair"}])

    with ClusterWithFlags(*flags) as cluster:

        def create(collection, name, spec):
            cluster.api.call("POST", f"/apis/{group}/{collection}", {"metadata": {"name": name}, "spec": spec})

        served = cluster.api.call("GET", "/apis/resource.k8s.io")["versions"]
        assert [entry["version"] for entry in served] == [version]

        create("deviceclasses", "gpu", {})
        create("namespaces/default/resourceclaims", "pair", claim_spec)
        create("namespaces/default/resourceclaimtemplates", "pair", {"spec": claim_spec})
        for node, second_model in [("both", "H100"), ("mixed", "A100")]:
            cluster.create(gpu_node(node))
            pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
            devices = [device("first", "H100"), device("second", second_model)]
            create("resourceslices", node, {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices})

        watcher = serve("--kubeconfig", Account(cluster).kubeconfig)
        follower = serve("--upstream", watcher.url)
        for replica in (watcher, follower):
            for pod in (from_claim, from_template):
                answer = replica.ask("Filter", pod)
                assert (answer.get("nodes"), answer.get("warnings")) == (["both"], None)

        # An allocation arrives through the watch, and takes a device from other claims.
        result = {"request": "gpu", "driver": DRIVER, "pool": "both", "device": "first"}
        status = {"status": {"allocation": {"devices": {"results": [result]}}}}
        cluster.api.call("PATCH", f"/apis/{group}/namespaces/default/resourceclaims/pair/status", status)
        eventually(lambda: follower.feasible(from_template), [])

"""Kueue's kinds, installed in a real API server while Landfall runs."""

import pytest

from cluster import Account, Cluster
from controlplane import ApiError
from objects import GPU, gpu_node, gpu_pod
from replica import eventually

GROUP = "kueue.x-k8s.io"
SCOPES = {"ResourceFlavor": "Cluster", "ClusterQueue": "Cluster", "LocalQueue": "Namespaced", "Workload": "Namespaced"}


def install(cluster, kind, version):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": SCOPES[kind],
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.{GROUP}"}, "spec": spec}
    cluster.api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_forecast_follows_queues_that_are_installed_later(version, serve):
    template = {"spec": gpu_pod(gpus=1)["spec"] | {"restartPolicy": "Never"}}
    metadata = {"name": "train", "labels": {f"{GROUP}/queue-name": "team"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}

    with Cluster() as cluster:
        cluster.create(gpu_node("a"))
        cluster.api.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "trainer"}})
        template["spec"]["serviceAccountName"] = "trainer"
        watcher = serve("--kubeconfig", Account(cluster).kubeconfig)
        follower = serve("--upstream", watcher.url)

        def collection(kind):
            scope = "/namespaces/default" if SCOPES[kind] == "Namespaced" else ""
            return f"/apis/{GROUP}/{version}{scope}/{kind.lower()}s"

        def create(kind, name, **fields):
            def is_created():
                obj = {"apiVersion": f"{GROUP}/{version}", "kind": kind, "metadata": {"name": name}, **fields}
                try:
                    return bool(cluster.api.call("POST", collection(kind), obj))
                except ApiError:  # a new kind is served only after a moment
                    return False

            eventually(is_created, True)

        def expect(outcome, cluster_queue):
            def forecast(replica):
                (workload,) = replica.ask("Forecast", job)["workloads"]
                return workload["outcome"], workload.get("queue", {}).get("clusterQueue")

            eventually(lambda: [forecast(watcher), forecast(follower)], [(outcome, cluster_queue)] * 2)

        expect("OUTCOME_STARTS", None)
        for kind in SCOPES:
            install(cluster, kind, version)
        flavors = [{"name": "any", "resources": [{"name": GPU, "nominalQuota": 1}]}]
        groups = [{"coveredResources": [GPU], "flavors": flavors}]
        create("ResourceFlavor", "any")
        create("ClusterQueue", "gpus", spec={"namespaceSelector": {}, "resourceGroups": groups})
        create("LocalQueue", "team", spec={"clusterQueue": "gpus"})
        expect("OUTCOME_STARTS", "gpus")

        assignment = {"name": "main", "count": 1, "flavors": {GPU: "any"}, "resourceUsage": {GPU: "1"}}
        reserved = {"type": "QuotaReserved", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        status = {"admission": {"clusterQueue": "gpus", "podSetAssignments": [assignment]}, "conditions": [reserved]}
        spec = {"queueName": "team", "podSets": [{"name": "main", "count": 1, "template": template}]}
        create("Workload", "earlier", spec=spec, status=status)
        expect("OUTCOME_WAITS", "gpus")

        cluster.api.call("DELETE", f"{collection('Workload')}/earlier")
        expect("OUTCOME_STARTS", "gpus")

"""What a user is told when Landfall's account may not read something."""

import re

import pytest
import yaml

from cluster import Account, read_rule
from controlplane import free_port
from objects import gpu_pod
from replica import eventually, landfall


def missing_kind_warnings(answer):
    return [it["message"] for it in answer.get("warnings", []) if it["kind"] == "WARNING_KIND_MISSING_KIND"]


@pytest.mark.parametrize("resource", ["nodes", "pods"])
def test_without_an_essential_kind_the_error_names_a_rule_that_is_enough(resource, cluster, basics, serve):
    account = Account(cluster, without=[resource])
    rule = read_rule(resource)
    for command in (["serve", "--listen", f"127.0.0.1:{free_port()}"], ["status"]):
        result = landfall(*command, "--kubeconfig", account.kubeconfig)
        assert result.returncode == 2
        assert yaml.safe_load(re.findall(r"\{apiGroups.*\}", result.stderr)[-1]) == rule

    account.grant(rule)
    assert basics.disagreement(serve("--kubeconfig", account.kubeconfig)) is None


def test_without_an_optional_kind_only_affected_answers_warn_until_it_is_granted(cluster, serve):
    account = Account(cluster, without=["persistentvolumeclaims"])
    watcher = serve("--kubeconfig", account.kubeconfig)
    follower = serve("--upstream", watcher.url)
    with_volume = gpu_pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    for replica in (watcher, follower):
        assert missing_kind_warnings(replica.ask("Filter", gpu_pod())) == []
        for answer in (replica.ask("Filter", with_volume), replica.status()):
            [warning] = missing_kind_warnings(answer)
            assert "persistentvolumeclaims" in warning

    account.grant(read_rule("persistentvolumeclaims"))
    eventually(lambda: missing_kind_warnings(follower.ask("Filter", with_volume)), [])
    assert missing_kind_warnings(watcher.status()) == []


def test_a_passing_refusal_costs_no_objects_and_a_lasting_one_warns(cluster, serve):
    """An API server that has just started refuses everyone until it has read its roles."""
    account = Account(cluster, without=["services"])
    revoke = account.grant(read_rule("services"))
    watcher = serve("--kubeconfig", account.kubeconfig)
    before = watcher.position()

    def wait_for_watches(*codes):
        def latest():
            replies = [it for it in account.requests("ResponseStarted") if it["objectRef"]["resource"] == "services"]
            return tuple(it["responseStatus"]["code"] for it in replies[-len(codes) :])

        eventually(latest, codes)

    wait_for_watches(200)
    revoke()
    wait_for_watches(403, 403)
    revoke = account.grant(read_rule("services"))
    wait_for_watches(200)
    assert watcher.position() == before

    revoke()
    eventually(lambda: ["services" in warning for warning in missing_kind_warnings(watcher.status())], [True])

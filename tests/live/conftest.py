"""Tests against a real etcd and kube-apiserver on loopback.

    LANDFALL=target/debug/landfall KUBE_BIN=FOLDER_WITH_THOSE_TWO pytest tests/live

Most tests share one control plane that holds the `basics` case. Each starts its own replicas.
"""

import contextlib

import pytest

pytest.register_assert_rewrite("replica")

from cluster import Account, Cluster  # noqa: E402
from recorded import Recorded  # noqa: E402
from replica import Replica  # noqa: E402


@pytest.fixture(scope="session")
def basics():
    return Recorded("basics")


@pytest.fixture(scope="session")
def shared_cluster(basics):
    with Cluster() as cluster:
        cluster.load(basics.objects)
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.wait_until_ready()
    with shared_cluster.undo:
        yield shared_cluster


@pytest.fixture
def serve():
    """Starts replicas that last until the test ends. A failing test shows their logs."""
    with contextlib.ExitStack() as running:

        def start(*flags, wait=True):
            replica = Replica(*flags)
            if wait:
                running.enter_context(replica)
            else:
                running.push(replica)
            running.callback(lambda: print(f"serve {flags} at {replica.url}:\n{replica.logged()}"))
            return replica

        yield start


@pytest.fixture
def account(cluster):
    return Account(cluster)


@pytest.fixture
def watcher(serve, account):
    return serve("--kubeconfig", account.kubeconfig)


@pytest.fixture
def follower(serve, watcher):
    return serve("--upstream", watcher.url)

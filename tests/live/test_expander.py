"""The expander, called over TLS by Python's gRPC, with pods and nodes as a real API server encodes them."""

import socket
import ssl
import subprocess

import grpc
import pytest
from google.protobuf import empty_pb2, unknown_fields

from controlplane import free_port
from objects import GPU, gpu_node, gpu_pod
from replica import eventually, refusal
from wire import protobuf

# The field numbers of the pods in an option and of the templates in a request.
OLD, NEW = (4, 2), (5, 3)


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def fields(message, number):
    return [
        it.data
        for it in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        if it.field_number == number
    ]


class Autoscaler:
    def __init__(self, cluster, replica, channel, port):
        self.cluster, self.replica, self.channel, self.port = cluster, replica, channel, port

    def encoded(self, obj):
        self.cluster.create(obj)
        try:
            return protobuf(self.cluster, obj)
        finally:
            self.cluster.remove(obj)

    def template(self, gpus, cpu, resource=GPU, **labels):
        node = gpu_node("template")
        node["metadata"]["labels"] |= labels
        node["status"] = {"allocatable": {"cpu": str(cpu), "memory": "64Gi", "pods": "110", resource: str(gpus)}}
        return self.encoded(node)

    def pods(self, count, gpus=1, resource=GPU, **spec):
        pods = [gpu_pod(f"pending-{number}", gpus, **spec) for number in range(count)]
        for pod in pods:
            pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "4"}, "limits": {resource: str(gpus)}}
        return [self.encoded(pod) for pod in pods]

    def choose(self, options, forms=(NEW,)):
        """`options` maps a group to its template, its pods and, unless it is 1, the number of new nodes."""
        request = b""
        for group, (template, pods, *nodes) in options.items():
            name = field(1, group.encode())
            listed = b"".join(field(at, pod) for at, _ in forms for pod in pods)
            request += field(1, name + field(2, nodes[0] if nodes else 1) + listed)
            request += b"".join(field(at, name + field(2, template)) for _, at in forms if template)
        reply = self.channel.unary_unary("/grpcplugin.Expander/BestOptions")(request, timeout=30, wait_for_ready=True)
        return [fields(option, 1)[0].decode() for option in fields(reply, 1)]

    def reasons(self):
        return self.replica.status()["expanderChoices"]


@pytest.fixture
def autoscaler(request, cluster, account, serve, tmp_path):
    cert, key, groups, port = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "groups.yaml", free_port()
    subject = ["-subj", "/CN=expander", "-addext", "subjectAltName=DNS:localhost"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject]
    subprocess.run(openssl, check=True, capture_output=True)
    groups.write_text("nodeGroups: [{name: cheap, price: 1}, {name: dear, price: 2}]")
    tls = ["--expander-listen", f"127.0.0.1:{port}", "--expander-cert", cert, "--expander-key", key]
    replica = serve("--kubeconfig", account.kubeconfig, "--node-groups", groups, *tls, *getattr(request, "param", []))
    credentials, name = grpc.ssl_channel_credentials(cert.read_bytes()), ("grpc.ssl_target_name_override", "localhost")
    with grpc.secure_channel(f"127.0.0.1:{port}", credentials, [name]) as channel:
        yield Autoscaler(cluster, replica, channel, port)


@pytest.mark.parametrize("forms", [(OLD,), (NEW,), (OLD, NEW)])
def test_two_small_pods_get_the_small_machine_though_it_wastes_more_cpu(autoscaler, forms):
    pods = autoscaler.pods(2)
    options = {"eight": (autoscaler.template(8, cpu=9), pods), "two": (autoscaler.template(2, cpu=64), pods)}
    assert autoscaler.choose(options, forms) == ["two"]
    assert autoscaler.reasons() == {"idle_gpus": "1"}
    assert 'reason="idle_gpus"' in autoscaler.replica.logged()


def test_a_request_may_be_compressed(autoscaler):
    best_options = autoscaler.channel.unary_unary("/grpcplugin.Expander/BestOptions")
    option = field(1, field(1, b"group" * 100))
    assert b"group" in best_options(option, timeout=30, wait_for_ready=True, compression=grpc.Compression.Gzip)


def test_each_criterion_decides_in_its_turn(autoscaler):
    term = {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}
    wish = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}}
    pods, plain, roomy = autoscaler.pods(2, affinity=wish), autoscaler.template(2, 16), autoscaler.template(2, 64)
    fast = autoscaler.template(2, 64, fast="yes")
    for winners, options in [
        (["cheap"], {"dear": (fast, pods), "cheap": (autoscaler.template(8, 64), pods)}),
        (["a"], {"a": (fast, pods), "cheap": (plain, pods)}),
        (["a", "c"], {"a": (plain, pods), "cheap": (roomy, pods), "c": (plain, pods)}),
    ]:
        assert autoscaler.choose(options) == winners
    assert autoscaler.reasons() == dict.fromkeys(["price", "preference", "waste"], "1")


def test_small_pods_do_not_follow_a_large_one_onto_gpu_nodes(autoscaler):
    small, large = autoscaler.pods(8, gpus=0), autoscaler.pods(1)
    options = {"gpu": (autoscaler.template(8, 16), small + large, 3), "cpu": (autoscaler.template(0, 16), small, 2)}
    assert autoscaler.choose(options) == ["cpu"]


def test_no_node_is_bought_for_pods_that_a_needed_one_will_hold(autoscaler):
    small, large = autoscaler.pods(2, gpus=0), autoscaler.pods(1)
    options = {"cpu": (autoscaler.template(0, 8), small), "gpu": (autoscaler.template(1, 16), small + large)}
    assert autoscaler.choose(options) == ["gpu"]


def test_a_group_at_its_limit_goes_first_and_is_not_counted_on_twice(autoscaler):
    pods = autoscaler.pods(6, gpus=0)
    options = {"gpu": (autoscaler.template(1, 8), pods, 3), "cpu": (autoscaler.template(0, 8), pods[:4], 2)}
    assert autoscaler.choose(options) == ["cpu"]
    assert "cpu: nodes=3 gpus=1 " in autoscaler.replica.logged()


def test_neuron_devices_count(autoscaler):
    neuron = "aws.amazon.com/neuron"
    pods = autoscaler.pods(2, resource=neuron)
    options = {"16": (autoscaler.template(16, 9, neuron), pods), "1": (autoscaler.template(1, 8, neuron), pods, 2)}
    assert autoscaler.choose(options) == ["1"]


def test_a_pod_with_a_claim_or_that_cannot_be_read_leaves_the_others_ranked(autoscaler):
    claiming = autoscaler.pods(1, gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    pods = [*autoscaler.pods(1, gpus=0), *claiming, b"\xff"]
    options = {count: (autoscaler.template(0, 8, **{"nvidia.com/gpu.count": count}), pods) for count in ["8", "2"]}
    assert autoscaler.choose(options) == ["2"]


@pytest.mark.parametrize("autoscaler", [["--expander-shadow"]], indirect=True)
def test_shadow_mode_returns_every_option_and_counts_the_saving(autoscaler):
    pods = autoscaler.pods(2)
    options = {"eight": (autoscaler.template(8, cpu=9), pods), "two": (autoscaler.template(2, cpu=64), pods)}
    assert autoscaler.choose(options) == ["eight", "two"]
    for logged in ['chosen="two"', 'least_waste="eight"', "saved_gpus=6", "eight: nodes=1 gpus=8 idle_gpus=6"]:
        assert logged in autoscaler.replica.logged()


def test_refused_handshakes_are_logged_once(autoscaler):
    for _ in range(3):
        with socket.create_connection(("127.0.0.1", autoscaler.port)) as plain, pytest.raises(ssl.SSLError):
            ssl.create_default_context().wrap_socket(plain, server_hostname="landfall.kube-system.svc")
    eventually(lambda: autoscaler.replica.logged().count("a TLS handshake was refused"), 1)


def test_daemons_take_their_share_of_a_template(autoscaler, cluster):
    pods = autoscaler.pods(1)
    options = {"tight": (autoscaler.template(1, 5), pods), "roomy": (autoscaler.template(1, 8), pods)}
    assert autoscaler.choose(options) == ["tight"]
    container, labels = {"name": "agent", "image": "agent", "resources": {"requests": {"cpu": "2"}}}, {"app": "agent"}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }
    cluster.add({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})
    eventually(lambda: autoscaler.choose(options), ["roomy"])


def test_when_unsure_every_option_stays(autoscaler):
    pods, template = autoscaler.pods(1), autoscaler.template(1, 8)
    for doubtful in [(None, pods), (b"\x0a\x7f", pods)]:
        assert autoscaler.choose({"sound": (template, pods), "doubtful": doubtful}) == ["sound", "doubtful"]
    assert autoscaler.reasons() == {"unsure": "2"}


def test_a_request_of_100_mib_is_answered(autoscaler):
    padded = autoscaler.pods(1)[0] + field(1000, bytes(1 << 20))
    options = {"eight": (autoscaler.template(8, 8), [padded]), "one": (autoscaler.template(1, 8), [padded] * 99)}
    assert "one" in autoscaler.choose(options)


def test_the_listener_serves_nothing_else(autoscaler):
    for method in [
        "landfall.v1.ClusterService/Status",
        "landfall.v1.PlacementService/Filter",
        "grpc.health.v1.Health/Check",
    ]:
        call = autoscaler.channel.unary_unary(f"/{method}")
        assert refusal(call, b"", timeout=30, wait_for_ready=True).code() == grpc.StatusCode.UNIMPLEMENTED

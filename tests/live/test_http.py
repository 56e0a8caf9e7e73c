"""The HTTP port gives the answers and the refusals of the gRPC port."""

import contextlib
import http.client
import json
import ssl
import subprocess

import grpc
import pytest
from google.protobuf import json_format, message_factory

from controlplane import free_port
from objects import gpu_pod
from replica import eventually, landfall
from service import SERVICE
from test_access import ASK, REVIEW, Caller

WORKLOAD = {"workload": {"manifest": json.dumps(gpu_pod(gpus=64))}}
REQUESTS = [
    *((method, WORKLOAD) for method in ["Forecast", "Filter", "Score", "Explain", "Place", "Capacity", "PlanRepack"]),
    ("ScoreBatch", {"requests": [WORKLOAD, {}]}),
    ("Gpus", {"byNode": True}),
    ("Pending", {}),
    ("Gpus", {"node": "absent"}),
    ("Forecast", {"workload": {"manifest": "kind: Pod"}}),
    ("Explain", {"workload": {"pendingPod": "absent"}}),
]


def send(port, path, body="{}", verb="POST", **headers):
    headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): it for key, it in headers.items()}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as link:
        link.request(verb, path, body, headers)
        reply = link.getresponse()
        return reply.status, json.loads(reply.read())


def without_snapshot(message):
    message.ClearField("snapshot")
    for result in getattr(message, "results", []):
        result.response.ClearField("snapshot")
    return message


def assert_same_by_both(replica, port, token):
    """Returns the outcomes that were seen."""
    credentials = {"authorization": f"Bearer {token}"} if token else {}
    outcomes = set()
    for method, request in REQUESTS:
        response = message_factory.GetMessageClass(replica.methods[method].output_type)
        status, body = send(port, f"/{SERVICE}/{method}", json.dumps(request), **credentials)
        try:
            reply = replica.raw(method)(replica.encode(method, request), timeout=30, metadata=list(credentials.items()))
        except grpc.RpcError as refusal:
            assert (body["code"], body["message"]) == (refusal.code().name.lower(), refusal.details())
        else:
            by_http = json_format.ParseDict(body, response())
            assert without_snapshot(by_http) == without_snapshot(response.FromString(reply))
        outcomes.add(status)
    return outcomes


def test_answers_and_refusals_are_the_same_without_credentials(serve, account):
    port = free_port()
    replica = serve("--kubeconfig", account.kubeconfig, "--http-listen", f"127.0.0.1:{port}")
    assert assert_same_by_both(replica, port, None) == {200, 400, 404}


def test_answers_and_refusals_are_the_same_with_tokens(serve, account, cluster):
    port = free_port()
    account.grant(REVIEW)
    replica = serve("--kubeconfig", account.kubeconfig, "--kubernetes-auth", "--http-listen", f"127.0.0.1:{port}")
    assert assert_same_by_both(replica, port, None) == {401}
    assert assert_same_by_both(replica, port, Caller(cluster).token) == {403}
    assert assert_same_by_both(replica, port, Caller(cluster, ASK).token) == {200, 400, 403, 404}


@pytest.fixture
def port(serve):
    port = free_port()
    serve("--demo", "--http-listen", f"127.0.0.1:{port}")
    return port


def test_other_sites_and_bad_calls_are_refused(port):
    gpus = f"/{SERVICE}/Gpus"
    assert send(port, gpus, Origin=f"http://127.0.0.1:{port}")[0] == 200
    for expected, reply in [
        (403, send(port, gpus, Origin="http://example.com")),
        (403, send(port, gpus, Origin="null")),
        (403, send(port, "/", verb="GET", Host=f"example.com:{port}")),
        (404, send(port, f"/{SERVICE}/Watch")),
        (405, send(port, gpus, verb="GET")),
        (415, send(port, gpus, Content_Type="text/plain")),
        (400, send(port, gpus, '{"byNod": true}')),
        (400, send(port, gpus, "{")),
        (400, send(port, f"/{SERVICE}/ScoreBatch", json.dumps({"requests": [{}] * 100_002}))),
        (504, send(port, gpus, Connect_Timeout_Ms="0")),
    ]:
        assert reply[0] == expected, reply


def test_the_description_has_every_unary_method_with_its_comment(port):
    _, description = send(port, "/openapi.json", verb="GET")
    assert "does it start" in description["paths"][f"/{SERVICE}/Forecast"]["post"]["description"]
    assert f"/{SERVICE}/Watch" not in description["paths"]
    outcome = description["components"]["schemas"]["landfall.v1.ForecastResponse"]["properties"]["outcome"]
    assert "OUTCOME_WAITS" in outcome["enum"]


def test_the_port_has_the_tls_of_grpc(serve, tmp_path):
    cert, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    subject = ["-subj", "/CN=landfall", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject]
    subprocess.run(openssl, check=True, capture_output=True)
    replica = serve("--demo", "--tls-cert", cert, "--tls-key", key, "--http-listen", f"127.0.0.1:{port}", wait=False)
    eventually(lambda: "serving HTTP" in replica.logged(), True)
    context = ssl.create_default_context(cafile=cert)
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)) as link:
        link.request("GET", "/")
        assert "default-src 'none'" in link.getresponse().headers["Content-Security-Policy"]


def test_beyond_loopback_it_needs_authentication():
    result = landfall("serve", "--demo", "--listen", "127.0.0.1:0", "--http-listen", "0.0.0.0:0")
    assert (result.returncode, "--kubernetes-auth" in result.stderr) == (2, True)

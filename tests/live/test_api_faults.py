"""Faults that a real API server cannot be made to show, from a scripted one on loopback."""

import collections
import gzip
import json
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from objects import gpu_node
from replica import eventually, landfall, output


class ScriptedApi(ThreadingHTTPServer):
    """Has one node, and does not serve resource.k8s.io."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.refusal = None  # the status of every response
        self.pod_list_seconds = 0
        self.pod_watch_error = None  # the code of an ERROR event
        self.lists = collections.Counter()
        self.headers_seen = []

    def kubeconfig(self, folder, scheme="http://"):
        path = folder / "kubeconfig"
        path.write_text(json.dumps({
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": f"{scheme}127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "user", "user": {"token": "secret"}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "user"}}],
        }))  # fmt: skip
        return path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        query = parse_qs(url.query)
        resource = url.path.rpartition("/")[2]
        api.headers_seen.append(self.headers)

        if api.refusal or "resource.k8s.io" in url.path:
            code = api.refusal or 404
            self.reply({"kind": "Status", "status": "Failure", "code": code}, code)
        elif resource == "version":
            self.reply({"gitVersion": "v1.34.3"})
        elif resource == "apis":
            self.reply({"groups": []})
        elif "watch" in query:
            self.watch(resource, int(query["timeoutSeconds"][0]))
        else:
            api.lists[resource] += 1
            time.sleep(api.pod_list_seconds if resource == "pods" else 0)
            self.reply({"metadata": {"resourceVersion": "1"}, "items": [gpu_node("a")] if resource == "nodes" else []})

    def watch(self, resource, seconds):
        self.send_response(200)
        self.end_headers()
        if resource == "pods" and (code := self.server.pod_watch_error):
            self.wfile.write(json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": code}}).encode() + b"\n")
        else:
            time.sleep(seconds)

    def reply(self, body, code=200):
        content = json.dumps(body).encode()
        self.send_response(code)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            content = gzip.compress(content)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with ScriptedApi() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def metric(replica, series):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{replica.admin}/metrics") as reply:
        values = dict(line.rsplit(" ", 1) for line in reply.read().decode().splitlines() if line.startswith("landfall"))
    return float(values.get(series, 0))


def test_lists_are_compressed_and_say_who_asks(api, tmp_path):
    assert output(landfall("status", "--kubeconfig", api.kubeconfig(tmp_path), "-o", "json"))["objects"] == {"Node": 1}
    assert all(headers["User-Agent"].startswith("landfall/") for headers in api.headers_seen)
    assert all("gzip" in headers["Accept-Encoding"] for headers in api.headers_seen)


def test_a_server_without_a_scheme_or_certificates_is_plain_http_and_gets_no_token(api, tmp_path):
    status = output(landfall("status", "--kubeconfig", api.kubeconfig(tmp_path, scheme=""), "-o", "json"))
    assert status["objects"] == {"Node": 1}
    assert not any("Authorization" in headers for headers in api.headers_seen)


def test_a_replica_that_lacks_an_optional_kind_outlives_a_run_of_401s(api, serve, tmp_path):
    replica = serve("--kubeconfig", api.kubeconfig(tmp_path))
    api.refusal = 401
    eventually(replica.is_stale, True)
    assert metric(replica, 'landfall_source_errors_total{kind="Pod",reason="unauthorized"}') > 0

    api.refusal = None
    eventually(replica.is_stale, False)


def test_only_a_410_lists_a_kind_again(api, serve, tmp_path):
    replica = serve("--kubeconfig", api.kubeconfig(tmp_path))
    api.pod_watch_error = 500
    eventually(lambda: metric(replica, 'landfall_source_reconnects_total{reason="server_error"}') > 2, True)
    assert api.lists["pods"] == 1

    api.pod_watch_error = 410
    eventually(lambda: api.lists["pods"] > 1, True)
    assert metric(replica, 'landfall_source_reconnects_total{reason="expired"}') > 0


def test_the_age_includes_the_time_that_the_list_took(api, serve, tmp_path):
    api.pod_list_seconds = 6
    api.pod_watch_error = 500
    replica = serve("--kubeconfig", api.kubeconfig(tmp_path))
    assert int(replica.snapshot_info()["ageMs"]) >= 6000

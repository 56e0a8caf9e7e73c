"""Kubeconfigs that kubectl takes: proxies, lists of files, exec plugins and OIDC, against a real API server."""

import contextlib
import datetime
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cluster import Account, ClusterWithFlags
from objects import gpu_node, gpu_pod
from replica import PATIENCE_SECONDS, binary, eventually, landfall, output

# Only the test's proxy is told this name, and it always connects to the API server on loopback.
BEHIND_PROXY = "api.landfall.test"
EXPIRED_JWT = "e30.eyJleHAiOjF9.x"


def kubeconfig(cluster, path, server=None, user=None):
    """The admin's kubeconfig, with some fields of its cluster changed, or with another user."""
    config = json.loads(cluster.kubeconfig().read_text())
    config["clusters"][0]["cluster"].update(server or {})
    if user is not None:
        config["users"][0]["user"] = user
    path.write_text(json.dumps(config))
    return path


def status(**environment):
    command = [binary(), "status", "-o", "json"]
    variables = {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)


def assert_reads_the_cluster(**environment):
    assert output(status(**environment))["objects"]["Namespace"] > 0


def self_signed(folder, subject, *extensions):
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert]
    command += ["-subj", subject, *(f"-addext={extension}" for extension in extensions)]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


@contextlib.contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Proxy(socketserver.ThreadingTCPServer):
    """Speaks both HTTP CONNECT and SOCKS5, and records where it was asked to connect."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, api_port):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.api_port = api_port
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.hosts = set()


class Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        is_socks = self.rfile.read(1) == b"\x05"
        self.server.hosts.add(self.accept_socks() if is_socks else self.accept_connect())
        with socket.create_connection(("127.0.0.1", self.server.api_port)) as api, contextlib.suppress(OSError):
            other = {self.request: api, api: self.request}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)

    def accept_connect(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return target.rpartition(":")[0]

    def accept_socks(self):
        self.rfile.read(self.rfile.read(1)[0])  # the ways to authenticate
        self.wfile.write(b"\x05\x00")
        name_length = self.rfile.read(5)[4]
        name = self.rfile.read(name_length + 2)[:-2]
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return name.decode()


@pytest.fixture
def proxy(cluster):
    with running(Proxy(cluster.api.port)) as server:
        yield server


class Plugin:
    """An exec plugin that prints what the test gives it, and counts its runs."""

    def __init__(self, folder, **status):
        self.credential, self.log = folder / "credential.json", folder / "runs"
        script = f"echo >> '{self.log}'; /bin/cat '{self.credential}'"
        self.user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}}
        self.user["exec"] |= {"command": "/bin/sh", "args": ["-c", script]}
        self.give(**status)

    def give(self, **status):
        self.credential.write_text(json.dumps({"kind": "ExecCredential", "status": status}))

    def runs(self):
        return len(self.log.read_text())


def in_seconds(seconds):
    moment = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def revoke_token(account):
    name = account.user.rpartition(":")[2]
    account.cluster.api.call("DELETE", f"/api/v1/namespaces/default/serviceaccounts/{name}")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY", "https_proxy"])
def test_the_api_server_is_reached_through_a_proxy(setting, scheme, cluster, proxy, tmp_path):
    server = {"server": f"https://{BEHIND_PROXY}:{cluster.api.port}", "tls-server-name": "kubernetes"}
    environment = {"NO_PROXY": ",other.test,"}
    (server if setting == "proxy-url" else environment)[setting] = f"{scheme}://{proxy.address}"

    assert_reads_the_cluster(KUBECONFIG=kubeconfig(cluster, tmp_path / "config", server), **environment)
    assert proxy.hosts == {BEHIND_PROXY}


def test_a_proxy_variable_does_not_apply_to_loopback(cluster, proxy):
    assert_reads_the_cluster(KUBECONFIG=cluster.kubeconfig(), HTTPS_PROXY=proxy.address)
    assert proxy.hosts == set()


def test_missing_and_empty_files_in_the_list_are_passed_over(cluster, tmp_path):
    (tmp_path / "empty").write_text("")
    (tmp_path / "blank").write_text('apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: ""\n')
    files = [tmp_path / "missing", tmp_path / "empty", tmp_path / "blank", cluster.kubeconfig()]
    assert_reads_the_cluster(KUBECONFIG=os.pathsep.join(map(str, files)))


def test_a_server_without_a_scheme_is_https_if_it_has_an_authority(cluster, tmp_path):
    server = {"server": f"127.0.0.1:{cluster.api.port}"}
    assert_reads_the_cluster(KUBECONFIG=kubeconfig(cluster, tmp_path / "config", server))


def test_a_broken_kubeconfig_is_named_and_its_secrets_are_not_shown(tmp_path):
    (tmp_path / "config").write_text("users:\n- name: a\n  user:\n    token: top-secret\n   exec: [\n")
    result = status(KUBECONFIG=tmp_path / "config")
    assert result.returncode == 2
    assert str(tmp_path / "config") in result.stderr
    assert "line 5" in result.stderr
    assert "top-secret" not in result.stderr


@pytest.mark.parametrize("seconds_left", [None, 55, 3600])
def test_a_command_runs_an_exec_plugin_once(seconds_left, cluster, tmp_path):
    expiry = {"expirationTimestamp": in_seconds(seconds_left)} if seconds_left else {}
    plugin = Plugin(tmp_path, token=cluster.token, **expiry)
    assert_reads_the_cluster(KUBECONFIG=kubeconfig(cluster, tmp_path / "config", user=plugin.user))
    assert plugin.runs() == 1


def test_a_watcher_runs_the_plugin_again_after_a_401(cluster, account, serve, tmp_path):
    plugin = Plugin(tmp_path, token=account.token)
    watcher = serve("--kubeconfig", kubeconfig(cluster, tmp_path / "config", user=plugin.user))
    plugin.give(token=cluster.token)
    revoke_token(account)

    eventually(plugin.runs, 2)
    cluster.add(gpu_node("new"))
    eventually(lambda: watcher.feasible(gpu_pod()), ["new"])
    assert plugin.runs() == 2


def test_the_token_reviewer_runs_the_plugin_again_after_a_401(cluster, serve, tmp_path):
    reviews = {"apiGroups": ["authentication.k8s.io", "authorization.k8s.io"], "verbs": ["create"]}
    reviewer = Account(cluster, rules=[reviews | {"resources": ["tokenreviews", "subjectaccessreviews"]}])
    plugin = Plugin(tmp_path, token=reviewer.token)
    config = kubeconfig(cluster, tmp_path / "config", user=plugin.user)
    replica = serve("--demo", "--kubernetes-auth", "--auth-kubeconfig", config, wait=False)
    eventually(replica.serving, True)

    plugin.give(token=cluster.token)
    revoke_token(reviewer)

    def call_as_a_new_caller():
        caller = Account(cluster, rules=[{"apiGroups": ["landfall"], "resources": ["placements"], "verbs": ["get"]}])
        (tmp_path / "token").write_text(caller.token)
        return landfall("status", "--server", replica.url, "--token-file", tmp_path / "token").returncode, plugin.runs()

    eventually(call_as_a_new_caller, (0, 2))


def test_an_expired_oidc_token_is_refreshed(cluster, account, tmp_path):
    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"token_endpoint": f"{url}/token"})

        def do_POST(self):
            refreshes.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.reply({"id_token": account.token})

        def reply(self, body):
            self.send_response(200)
            self.send_header("Content-Length", str(len(json.dumps(body))))
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    cert, key = self_signed(tmp_path, "/CN=issuer", "subjectAltName=IP:127.0.0.1", "basicConstraints=CA:false")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    issuer = HTTPServer(("127.0.0.1", 0), Issuer)
    issuer.socket = tls.wrap_socket(issuer.socket, server_side=True)
    url = f"https://127.0.0.1:{issuer.server_port}"
    refreshes = []

    settings = {"idp-issuer-url": url, "client-id": "kubectl", "refresh-token": "again", "id-token": EXPIRED_JWT}
    config = kubeconfig(cluster, tmp_path / "config", user={"auth-provider": {"name": "oidc", "config": settings}})
    with running(issuer):
        assert_reads_the_cluster(KUBECONFIG=config, SSL_CERT_FILE=cert)
    assert ["refresh_token=again" in request for request in refreshes] == [True]


def test_a_plugins_client_certificate_is_used_and_renewed_when_it_expires(serve, tmp_path):
    cert, key = self_signed(tmp_path, "/CN=admin/O=system:masters")
    pair = {"clientCertificateData": cert.read_text(), "clientKeyData": key.read_text()}
    with ClusterWithFlags(f"--client-ca-file={cert}") as cluster:
        plugin = Plugin(tmp_path, expirationTimestamp=in_seconds(10), **pair)
        watcher = serve("--kubeconfig", kubeconfig(cluster, tmp_path / "config", user=plugin.user))
        plugin.give(**pair)

        eventually(lambda: plugin.runs() > 1, True)
        cluster.create(gpu_node("new"))
        eventually(lambda: watcher.feasible(gpu_pod()), ["new"])


def test_an_emulated_version_is_reported_and_its_beta_api_is_read():
    flags = ["--emulated-version=1.33", "--feature-gates=DynamicResourceAllocation=true"]
    with ClusterWithFlags(*flags, "--runtime-config=resource.k8s.io/v1beta1=true") as cluster:
        answer = output(status(KUBECONFIG=cluster.kubeconfig()))
        claimant = gpu_pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
        filtered = landfall("filter", "-f", "-", stdin=json.dumps(claimant), kubeconfig=cluster.kubeconfig())

    assert answer["kubernetesVersion"] == "v1.33"
    assert filtered.returncode == 1
    assert "resourceclaims" not in filtered.stderr

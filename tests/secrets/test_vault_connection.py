import contextlib
import http.server
import subprocess
import threading

import httpx
import pytest

from tests import programs
from tests.support import free_port
from tillage.errors import UsageError
from tillage.secrets.vault.environment import connection_from
from tillage.secrets.vault.transport import may_follow, proxy_for
from tillage.secrets.vault.visit import Connection, MissingSecretError, VaultError, Visit

ADDRESS = "https://vault.corp.invalid"


@contextlib.contextmanager
def answering(status, location=""):
    """Yields a server's port, and the tokens that it has been sent."""
    tokens = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["X-Vault-Token"])
            self.send_response(status)
            self.send_header("Location", location + self.path)
            self.end_headers()
            self.wfile.write(b"{}" if status == 200 else b"<html>")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, tokens
        finally:
            server.shutdown()


def test_a_standby_is_followed_on_its_own_host_only():
    with answering(200) as (active, tokens):
        with answering(307, f"http://localhost:{active}") as (port, _):
            with pytest.raises(VaultError, match="redirects"):
                Visit.open(Connection(f"http://127.0.0.1:{port}", "token", "first"))
        with answering(307, f"http://127.0.0.1:{active}") as (port, _):
            Visit.open(Connection(f"http://127.0.0.1:{port}", "token", "second"))
    assert tokens == ["second"]


def test_a_gateways_404_is_not_a_missing_secret():
    with answering(404) as (port, _), pytest.raises(VaultError, match="unreachable") as caught:
        Visit.open(Connection(f"http://127.0.0.1:{port}", "token", "token"))
    assert caught.type is not MissingSecretError


@pytest.mark.parametrize(
    ("target", "followed"),
    [
        ("https://node2.corp.invalid:8200/v1/a", True),
        ("http://vault.corp.invalid/v1/a", False),
        ("https://vault.othercorp.invalid/v1/a", False),
        ("https://vault.corp.invalid/v1/b", False),
    ],
)
def test_which_redirects_may_carry_a_token(target, followed):
    assert may_follow(httpx.URL(f"{ADDRESS}/v1/a"), httpx.URL(target)) == followed


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("a.invalid", True),
        ("a.corp.invalid", False),
        ("192.0.2.7", False),
        ("127.0.0.1", False),
        ("[::1]", False),
    ],
)
def test_which_hosts_get_the_proxy(monkeypatch, host, proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".corp.invalid, 192.0.2.0/24")
    assert proxy_for(httpx.URL(f"https://{host}")) == ("http://127.0.0.1:1" if proxied else None)


def test_a_private_ca_is_trusted_only_when_named(tmp_path, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    connection = Connection(f"https://{address}", "token", "tls-root")
    options = [
        f"-dev-listen-address={address}",
        f"-dev-tls-cert-dir={tmp_path}",
        "-dev-root-token-id=tls-root",
    ]
    command = [programs.TOOLS / "vault", "server", "-dev-tls", "-dev-no-store-token", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert any("Root Token" in line for line in process.stdout)
            with pytest.raises(VaultError, match="CERTIFICATE_VERIFY_FAILED"):
                Visit.open(connection)
            for name, file in (("SSL_CERT_FILE", "vault-ca.pem"), ("VAULT_CACERT", "vault-ca.pem")):
                monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
                monkeypatch.setenv(name, str(tmp_path / file))
                assert Visit.open(connection).secrets == ["tls-root"]
        finally:
            process.kill()


def test_the_environment_names_one_login():
    env = {
        "VAULT_SERVER_URL": ADDRESS,
        "VAULT_AUTH_ROLE": "deploy",
        "VAULT_AUTH_PATH": "ci",
        "VAULT_TOKEN": "",
    }
    assert connection_from(env, lambda: "job") == Connection(ADDRESS, "jwt", "job", "deploy", "ci")
    env = {"VAULT_ADDR": ADDRESS, "VAULT_ROLE_ID": "role", "VAULT_SECRET_ID": "id", "VAULT_NAMESPACE": "team"}
    assert connection_from(env) == Connection(ADDRESS, "approle", "id", "role", namespace="team")
    assert connection_from({"VAULT_TOKEN": "token"}) is None


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"VAULT_AUTH_ROLE": "deploy"},
        {"VAULT_ROLE_ID": "role"},
        {"VAULT_TOKEN": "token", "VAULT_AUTH_ROLE": "deploy"},
        {"VAULT_TOKEN": "token", "VAULT_SERVER_URL": "https://other.invalid"},
        {"VAULT_TOKEN": "token", "VAULT_ADDR": "https://user:password@vault.invalid"},
    ],
)
def test_an_incomplete_or_ambiguous_environment_is_an_error(env):
    with pytest.raises(UsageError):
        connection_from({"VAULT_ADDR": ADDRESS} | env)

"""Moving in from a real etcd, which a Terraform that still has the `etcdv3` backend has written to."""

# ruff: noqa: F811
import contextlib
import json
import socket
import subprocess
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests import programs
from tests.client.transfers import move, project, site  # noqa: F401
from tests.server.harness import state
from tests.server.test_gitlab_protocol import Engine
from tests.support import free_port, until, write
from tillage.client.sources import etcd as source
from tillage.client.sources.web import trust


def encoded(text):
    return b64encode(text if isinstance(text, bytes) else text.encode()).decode()


class Etcd(httpx.Client):
    def call(self, path, **body):
        return self.post(f"/v3/{path}", json=body).raise_for_status().json()

    def store(self, key, value, **more):
        self.call("kv/put", key=encoded(key), value=encoded(value), **more)


@contextlib.contextmanager
def running(folder, pem=None):
    port, peer = free_port(), f"http://127.0.0.1:{free_port()}"
    url = f"{'https' if pem else 'http'}://127.0.0.1:{port}"
    flags = {
        "data-dir": folder / "etcd",
        "max-request-bytes": 10 << 20,
        "heartbeat-interval": 10,
        "election-timeout": 100,
        "bcrypt-cost": 4,
        "initial-cluster": f"default={peer}",
        **dict.fromkeys(["listen-client-urls", "advertise-client-urls"], url),
        **dict.fromkeys(["listen-peer-urls", "initial-advertise-peer-urls"], peer),
    }
    if pem:
        flags |= dict.fromkeys(["cert-file", "trusted-ca-file"], pem) | {
            "key-file": pem.with_suffix(".key"),
            "client-cert-auth": "true",
        }

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [programs.ETCD, *(f"--{name}={value}" for name, value in flags.items())]
    ) as process:
        try:
            until(listening)
            with Etcd(
                base_url=url,
                verify=trust(pem, pem, pem and pem.with_suffix(".key")),
                trust_env=False,
                timeout=30,
            ) as client:
                until(lambda: client.get("/health").is_success)
                yield url, client
        finally:
            process.kill()


def certificate(path):
    """With its key beside it. It is its own authority, and has no common name, as the gateway demands."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("O=Tests")
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(made.public_bytes(pem))
    path.with_suffix(".key").write_bytes(private)
    return path


def test_each_workspace_becomes_a_stack_and_a_lock_is_not_a_state(site, move, project, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_PAGE", 2)
    with running(tmp_path) as (url, etcd):
        old = Engine(programs.ETCD_TERRAFORM, tmp_path / "code")
        backend = f'terraform {{\n backend "etcdv3" {{\n endpoints = ["{url}"]\n prefix = "tf/"\n }}\n}}\n'
        write(old.folder, {"main.tf": backend + 'output "where" { value = terraform.workspace }'})
        for command in ("init", "apply -auto-approve", "workspace new prod", "apply -auto-approve"):
            old(command)
        large = state(5, note="x" * 4_000_000)
        for key, value in {"tf/large": large, "tf/large.lockinfo": "{}", "tf0": "beyond the prefix"}.items():
            etcd.store(key, value)
        command = ("import", "etcd", project, url, "--prefix", "tf/", "--stack", "app")
        assert move(*command).statuses == dict.fromkeys(["app", "app:large", "app:prod"], "imported")
        assert json.loads(site.client.pull_state(project, "app:prod")) == json.loads(old("state pull"))
        assert next(site.client.outputs(project, "app")).value == "default"
        assert site.client.pull_state(project, "app:large") == large

        lease = etcd.call("lease/grant", TTL=60)["ID"]
        etcd.call("lock/lock", name=encoded("tf/prod"), lease=lease)
        etcd.store("tf/notes", "not a state")
        etcd.store("tf/large", state(6, note="x" * 5_000_000))
        done = move(*command, status=1)
        assert list(done.statuses.values()) == ["unchanged", "failed", "failed", "incomplete"]
        assert "etcdctl get" in done.of["app:large"]["notes"][0]
        assert "no state below" in move(*command[:5], "mistyped/", status=1).said


def test_etcd_is_read_with_a_client_certificate_and_a_password(site, move, project, tmp_path):
    pem = certificate(tmp_path / "etcd.pem")
    with running(tmp_path, pem) as (url, etcd):
        etcd.store("default", state(3))
        etcd.call("auth/user/add", name="root", password="swordfish")
        etcd.call("auth/user/grant", user="root", role="root")
        etcd.call("auth/enable")
        command = ("import", "etcd", project, url.removeprefix("https://"), "--prefix", "", "--cacert", pem)
        assert "cannot read from" in move(*command, status=1).said
        command += ("--cert", pem, "--key", pem.with_suffix(".key"))
        assert "ETCDV3_USERNAME" in move(*command, status=1).said
        wrong = move(*command, status=1, ETCDV3_USERNAME="root", ETCDV3_PASSWORD="wrong")
        assert "authentication failed" in wrong.said
        move(*command, ETCDV3_USERNAME="root", ETCDV3_PASSWORD="swordfish")
    assert site.client.pull_state(project, "default") == state(3)

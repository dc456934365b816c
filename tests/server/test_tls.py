import socket
import ssl
from datetime import timedelta

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from tests.server.process import ServerProcess
from tests.support import until
from tillage.errors import TillageError, UsageError
from tillage.server.listener import listen
from tillage.server.tls import authority
from tillage.server.tls.authority import Authority
from tillage.server.tls.identity import Identity


def issue(folder, *names):
    made = Authority(folder, (), names)
    made.renew()
    return made


def presented(server, name="localhost", trusting=None):
    context = ssl.create_default_context(cafile=trusting or server.data / "tls/ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection(("127.0.0.1", server.port)) as plain:
        with context.wrap_socket(plain, server_hostname=name) as secure:
            return secure.getpeercert()["serialNumber"]


def test_a_generated_certificate_has_every_name_and_is_renewed_while_serving(tmp_path, monkeypatch):
    names = ("tillage.test", "192.0.2.7")
    with ServerProcess(
        tmp_path / "data", "--no-runner", "--tls", *(f"--tls-name={n}" for n in names)
    ) as server:
        own = ("localhost", "127.0.0.1", "::1", socket.gethostname())
        (first,) = {presented(server, name) for name in (*own, *names)}
        with pytest.raises(ssl.SSLCertVerificationError):
            presented(server, "other.test")
        folder = server.data / "tls"
        trusted = (folder / "ca.pem").read_bytes()
        assert {(folder / name).stat().st_mode & 0o777 for name in ("ca.key", "server.pem")} == {0o600}

        monkeypatch.setattr(authority, "LIFE", timedelta(days=29))
        monkeypatch.setattr(authority, "RENEWED_WITH", timedelta(days=100))
        ageing = issue(folder, *names).issued.read_bytes()
        until(
            lambda: (folder / "server.pem").read_bytes() != ageing and presented(server, "127.0.0.1") != first
        )
        assert (folder / "ca.pem").read_bytes() == trusted

        with httpx.Client(verify=ssl.create_default_context(cafile=folder / "ca.pem")) as idle:
            idle.get(f"{server.url}/healthz").raise_for_status()
            assert server.stop(10) == 0


def test_the_operators_renewed_certificate_is_picked_up_once_its_key_is_there_too(tmp_path):
    old, new = issue(tmp_path / "old"), issue(tmp_path / "new")
    cert, key = tmp_path / "cert", tmp_path / "key"
    for file in (cert, key):
        file.write_bytes(old.issued.read_bytes())
    with ServerProcess(tmp_path / "data", "--no-runner", "--tls-cert", cert, "--tls-key", key) as server:
        before = presented(server, trusting=old.certificate)
        cert.write_bytes(new.issued.read_bytes())
        until(lambda: "is not the key" in server.output())
        assert presented(server, trusting=old.certificate) == before
        key.write_bytes(new.issued.read_bytes())
        until(lambda: ssl.get_server_certificate(("127.0.0.1", server.port)) in cert.read_text())
        assert presented(server, trusting=new.certificate) != before
        assert not (server.data / "tls").exists()


def test_an_unusable_certificate_or_key_is_explained(tmp_path, monkeypatch):
    good, other = issue(tmp_path / "good"), issue(tmp_path / "other")
    locked, secret = tmp_path / "locked", serialization.load_pem_private_key(good.issued.read_bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    locked.write_bytes(secret.private_bytes(*form, serialization.BestAvailableEncryption(b"word")))
    monkeypatch.setattr(authority, "LIFE", timedelta(hours=-1))
    expired = issue(tmp_path / "expired").issued
    for cert, key, problem in [
        (good.issued, other.issued, "is not the key of"),
        (good.issued, locked, "is encrypted"),
        (good.issued, good.certificate, "no private key"),
        (locked, good.issued, "holds no certificate"),
        (expired, expired, "expired on"),
        (good.issued, tmp_path / "absent", "cannot read .*absent: No such file"),
    ]:
        with pytest.raises(TillageError, match=problem):
            Identity(cert, key)
    with pytest.raises(UsageError, match="--tls-name"):
        issue(tmp_path / "good", "https://a.test")
    (tmp_path / "good/ca.key").unlink()
    with pytest.raises(TillageError, match=r"remove ca\.pem"):
        issue(tmp_path / "good", "new.test")


def test_tls_lifts_the_need_for_a_proxy(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda place, **_: place)
    assert listen("0.0.0.0:8470", encrypted=True) == ("0.0.0.0", 8470)
    with pytest.raises(UsageError, match="--tls"):
        listen("0.0.0.0:8470", encrypted=False)

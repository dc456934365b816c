import io
import ipaddress
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pysequoia import Tsk

from tests.support import free_port, until
from tillage.engine.install.conda import fetch_program
from tillage.engine.install.progress import terminal_progress
from tillage.engine.install.releases import PUBLISHERS, trusted_keys
from tillage.errors import TillageError

SELECT = """if True:
    import pathlib, sys
    from tillage.engine.install.select import select_engine
    print(select_engine("tofu", wanted_version=None, version_files={}, required=[], pinned_version=None,
                        cache=pathlib.Path(sys.argv[1])).version)
"""


def start_selecting(cache):
    return subprocess.Popen([sys.executable, "-c", SELECT, cache], stdout=subprocess.PIPE, text=True)


def leftovers(cache):
    return [*cache.glob("staging/*"), *cache.glob("engines/tofu/*")]


@pytest.fixture(params=["add_package", "add_release"])
def archive(request, mirror):
    """The path of OpenTofu 1.9.1 on the mirror, from each kind of source in turn."""
    return getattr(mirror, request.param)("tofu", "1.9.1")


def test_an_old_terraform_comes_from_conda_forge_and_applies(select, monkeypatch, tmp_path):
    monkeypatch.delenv("TILLAGE_CONDA_CHANNEL")
    engine = select("terraform", files={".terraform-version": "1.3.9"})
    (tmp_path / "main.tf").write_text('terraform { required_version = "1.3.9" }\noutput "a" { value = 7 }')
    command = [engine.path, "apply", "-auto-approve", "-no-color"]
    assert "a = 7" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_a_program_is_installed_once_with_its_libraries(cache):
    begun = []

    def fetch(_):
        return fetch_program("bubblewrap", "bwrap", cache, lambda what, done, _: done or begun.append(what))

    with ThreadPoolExecutor(4) as pool:
        (program,) = set(pool.map(fetch, range(4)))
    assert subprocess.check_output([program, "--version"], text=True).startswith("bubblewrap ")
    assert len(begun) == len(set(begun)) > 1
    assert leftovers(cache) == []


def test_a_program_that_the_channel_lacks_is_named(mirror, cache):
    with pytest.raises(TillageError, match="cannot install bubblewrap"):
        fetch_program("bubblewrap", "bwrap", cache)


@pytest.mark.parametrize("name", ["tofu", "terraform"])
def test_conda_forge_comes_first_and_releases_fill_its_gaps(select, mirror, name):
    for version in "1.8.0", "1.9.1", "1.10.0":
        mirror.add_package(name, version)
    for version in "1.7.0", "1.7.10", "1.7.9", "1.7.11-rc1", "1.9.2":
        mirror.add_release(name, version)
    assert select(name, required=["< 1.10"]).version == "1.9.1"
    assert select(name, wanted="1.7.11-rc1").version == "1.7.11-rc1"
    assert select(name, required=["~> 1.7.0"]).version == "1.7.10"
    assert select(name).version == "1.9.1"
    with pytest.raises(TillageError, match=r"release meets.*> 5"):
        select(name, required=["> 5"])


def test_releases_serve_when_conda_forge_is_out_of_reach(select, mirror, monkeypatch):
    mirror.add_release("tofu", "1.9.1")
    monkeypatch.setenv("TILLAGE_CONDA_CHANNEL", f"http://127.0.0.1:{free_port()}/conda")
    assert select().version == "1.9.1"


def test_with_no_source_the_error_gives_both_causes_and_no_password(select, mirror, monkeypatch):
    for setting in "TILLAGE_CONDA_CHANNEL", "TILLAGE_TOFU_MIRROR":
        monkeypatch.setenv(setting, f"http://me:hunter2@127.0.0.1:{mirror.server_port}/t/hunter2/none")
    with pytest.raises(TillageError, match=r"(?s)api.json: HTTP 404.*TILLAGE_TOFU_MIRROR") as caught:
        select()
    assert "conda" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_twenty_threads_download_once(select, mirror, archive):
    with ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(lambda _: select(), range(20)))) == 1
    assert mirror.requests.count(archive) == 1


def test_twenty_processes_download_once(mirror, cache):
    archive = mirror.add_package("tofu", "1.9.1")
    processes = [start_selecting(cache) for _ in range(20)]
    assert [(p.communicate()[0], p.returncode) for p in processes] == [("1.9.1\n", 0)] * 20
    assert mirror.requests.count(archive) == 1


def test_a_dropped_download_leaves_nothing_and_is_retried(select, mirror, archive, cache):
    mirror.drops[archive] = 4
    with pytest.raises(TillageError, match="cut off"):
        select(wanted="1.9.1")
    assert leftovers(cache) == []
    assert select().version == "1.9.1"


def test_a_killed_download_is_swept_by_the_next(select, mirror, archive, cache):
    mirror.stalls.add(archive)
    with start_selecting(cache) as process:
        try:
            until(lambda: list(cache.glob("staging/*/*/*.tar.*")))
        finally:
            process.kill()
    mirror.stalls.clear()
    engine = select()
    assert leftovers(cache) == [engine.path.parent]


def test_a_wrong_checksum_is_refused(select, mirror, archive, cache):
    mirror.files[archive] += b"\0"
    with pytest.raises(TillageError, match=r"refusing.*checksum"):
        select()
    assert leftovers(cache) == []


def test_a_package_that_holds_another_version_is_refused(select, mirror, cache):
    mirror.add_package("tofu", "1.9.1", holds="1.6.0")
    with pytest.raises(TillageError, match=r"it holds tofu 1.6.0"):
        select()
    assert leftovers(cache) == []


@pytest.mark.parametrize("fault", ["other key", "key not added", "altered list", "no signature"])
def test_a_release_without_a_trusted_signature_is_refused(select, mirror, monkeypatch, fault):
    archive = mirror.add_release("tofu", "1.9.1", key=Tsk.generate("x") if fault == "other key" else None)
    if fault == "key not added":
        monkeypatch.delenv("TILLAGE_RELEASE_KEYS")
    if fault == "altered list":
        mirror.files["/tofu/v1.9.1/tofu_1.9.1_SHA256SUMS"] += b"\n"
    if fault == "no signature":
        mirror.files["/tofu/v1.9.1/tofu_1.9.1_SHA256SUMS.gpgsig"] = b""
    with pytest.raises(TillageError, match="no valid signature"):
        select()
    assert archive not in mirror.requests


def test_a_release_for_other_platforms_says_so(select, mirror):
    mirror.add_release("terraform", "1.9.1", system="solaris")
    with pytest.raises(TillageError, match=r"Terraform 1.9.1 has no build for"):
        select("terraform")


@pytest.mark.parametrize("name", PUBLISHERS)
def test_the_shipped_key_is_the_pinned_one_and_still_valid(name):
    (key,) = trusted_keys(name)
    assert key.fingerprint == PUBLISHERS[name].fingerprint
    assert key.user_ids
    assert key.expiration is None or key.expiration > datetime.now(UTC)


def test_a_proxy_is_used(select, mirror, archive, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("TILLAGE_CONDA_CHANNEL", f"{closed}/conda")
    monkeypatch.setenv("TILLAGE_TOFU_MIRROR", f"{closed}/tofu")
    for name in "no_proxy", "NO_PROXY", "HTTP_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", mirror.url)
    assert select().version == "1.9.1"


def test_a_private_certificate_needs_ssl_cert_file(select, mirror, archive, monkeypatch, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=mirror"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    mirror.socket = context.wrap_socket(mirror.socket, server_side=True)
    for setting in "TILLAGE_CONDA_CHANNEL", "TILLAGE_TOFU_MIRROR":
        monkeypatch.setenv(setting, os.environ[setting].replace("http:", "https:"))
    with pytest.raises(TillageError, match="CERTIFICATE_VERIFY_FAILED"):
        select()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert select().version == "1.9.1"


def test_progress_runs_from_nothing_to_the_whole(select, mirror, archive):
    calls = []
    select(progress=lambda *call: calls.append(call))
    size = len(mirror.files[archive])
    assert (calls[0], calls[-1]) == (("OpenTofu 1.9.1", 0, size), ("OpenTofu 1.9.1", size, size))


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_one_line_elsewhere(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    for done in 0, 1_000_000, 2_000_000:
        terminal_progress("OpenTofu 1.9.1", done, 2_000_000)
    if terminal:
        assert "━" in stream.getvalue()
        assert stream.getvalue().endswith("2.0/2.0 MB\n")
    else:
        assert stream.getvalue() == "Fetching OpenTofu 1.9.1 (2.0 MB)\n"

"""Real git servers on loopback: `git http-backend` behind TLS, and sshd."""

import base64
import contextlib
import getpass
import os
import signal
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests import programs
from tests.support import free_port, until


@contextlib.contextmanager
def https_server(folder, root, token):
    """Serves the repositories in `root` to whoever has the token. Yields its URL and its CA's file."""
    key, certificate = folder / "tls.key", folder / "tls.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([programs.SERVICES / "openssl", *request.split(), *names], check=True, capture_output=True)

    class Backend(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            if given.partition(":")[2] != token:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n" % len(reply.partition(b"\r\n\r\n")[2]) + reply
            )

        do_GET = do_POST = answer

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Backend) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", certificate
        finally:
            server.shutdown()


@contextlib.contextmanager
def ssh_server(folder):
    """Yields its URL and the GIT_SSH_COMMAND that it lets in."""
    port = free_port()
    for name in ("host", "user"):
        subprocess.run(
            [programs.SERVICES / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name],
            check=True,
        )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )
    sshd = [programs.SERVICES / "sshd", "-D", "-e", "-f", folder / "sshd_config"]
    server = subprocess.Popen([*_privilege_separation(folder), *sshd], start_new_session=True)

    def listening():
        assert server.poll() is None, "sshd did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listening)
        command = (
            f"ssh -F none -i {folder}/user -o IdentitiesOnly=yes -o UserKnownHostsFile={folder}/known_hosts"
        )
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}", command
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _privilege_separation(folder):
    """As root, sshd needs a user `sshd` and /var/empty. It gets them in mounts of its own."""
    if os.getuid() != 0:
        return []
    passwd = folder / "passwd"
    passwd.write_text(Path("/etc/passwd").read_text() + "sshd:x:65533:65534::/var/empty:/bin/false\n")
    mounts = [
        "--dev-bind",
        "/",
        "/",
        "--ro-bind",
        passwd,
        "/etc/passwd",
        "--tmpfs",
        "/var",
        "--dir",
        "/var/empty",
    ]
    for needed in (programs.ROOT, folder):
        mounts += ["--bind", needed, needed]
    return [programs.SERVICES / "bwrap", *mounts]

"""A loopback mirror of conda-forge and of both publishers' releases, with a signing key of its own."""

import hashlib
import io
import json
import platform
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from pysequoia import SignatureMode, Tsk, sign
from rattler import Subdir

TITLES = {"tofu": "OpenTofu", "terraform": "Terraform"}
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}[platform.machine()]


def script(name, version):
    return f"#!/bin/sh\necho {TITLES[name]} v{version}\n".encode()


def tar(files, compression):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = Tsk.generate("mirror@example.invalid")
        self.requests = []
        self.drops = {}
        self.stalls = set()
        self.closing = threading.Event()
        self.packages = {}
        self.versions = {"tofu": [], "terraform": []}
        self.files = {"/conda/noarch/repodata.json": b'{"packages": {}}'}
        self.write_indexes()

    def add_package(self, name, version, holds=None):
        package = {"tofu": "opentofu", "terraform": "terraform"}[name]
        file = f"{package}-{version}-0.tar.bz2"
        archive = tar({f"bin/{name}": script(name, holds or version)}, "bz2")
        self.packages[file] = {
            "name": package,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": [],
            "sha256": hashlib.sha256(archive).hexdigest(),
        }
        path = f"/conda/{Subdir.current()}/{file}"
        self.files[path] = archive
        self.write_indexes()
        return path

    def add_release(self, name, version, key=None, system=None):
        file = f"{name}_{version}_{system or platform.system().lower()}_{ARCHITECTURE}"
        if name == "tofu":
            folder, file, signature = f"/tofu/v{version}", f"{file}.tar.gz", ".gpgsig"
            archive = tar({"LICENSE": b"", name: script(name, version)}, "gz")
        else:
            folder, file, signature = f"/terraform/{version}", f"{file}.zip", ".72D7468F.sig"
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
                zipped.writestr(name, script(name, version))
            archive = buffer.getvalue()
        listing = f"{hashlib.sha256(archive).hexdigest()}  {file}\n".encode()
        sums = f"{folder}/{name}_{version}_SHA256SUMS"
        self.files |= {
            f"{folder}/{file}": archive,
            sums: listing,
            sums + signature: sign(
                (key or self.key).signer(), listing, mode=SignatureMode.DETACHED, armor=False
            ),
        }
        self.versions[name].append(version)
        self.write_indexes()
        return f"{folder}/{file}"

    def write_indexes(self):
        indexes = {
            f"/conda/{Subdir.current()}/repodata.json": {"packages": self.packages},
            "/tofu/api.json": {"versions": [{"id": v, "files": []} for v in self.versions["tofu"]]},
            "/terraform/index.json": {"versions": {v: {"version": v} for v in self.versions["terraform"]}},
        }
        self.files |= {path: json.dumps(index).encode() for path, index in indexes.items()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, path = self.server, urlsplit(self.path).path
        content = mirror.files.get(path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if self.command == "HEAD" or content is None:
            return
        mirror.requests.append(path)
        half = len(content) // 2
        self.wfile.write(content[:half])
        if mirror.drops.get(path):
            mirror.drops[path] -= 1
        elif path in mirror.stalls:
            mirror.closing.wait()
        else:
            with suppress(ConnectionError):
                self.wfile.write(content[half:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

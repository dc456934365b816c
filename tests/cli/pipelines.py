"""A repository whose jobs each get a fresh clone, with a state server and an identity provider on loopback."""

import base64
import json
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support import commit, git, tillage

KEY = base64.b64encode(bytes(range(32))).decode()
ONE = 'resource "terraform_data" "a" {\n  input = 1\n}\n'


class Outside(ThreadingHTTPServer):
    """Keeps states at any path, publishes signing keys, and hands out tokens as GitHub does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.states = {}
        self.writable = True
        self.key = RSAKey.generate_key(2048, {"kid": "one"})

    def backend(self, name):
        return f'terraform {{\n  backend "http" {{\n    address = "{self.url}/{name}"\n  }}\n}}\n'

    def resources(self, name):
        return [each["name"] for each in json.loads(self.states.get(f"/{name}", "{}")).get("resources", [])]

    def token(self, audience, **claims):
        now = int(time.time())
        claims |= {
            "iss": self.url,
            "aud": audience,
            "sub": "job",
            "project_id": "42",
            "iat": now,
            "exp": now + 600,
        }
        return jwt.encode({"alg": "RS256", "kid": "one"}, claims, self.key)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        outside, parts = self.server, urlsplit(self.path)
        if parts.path == "/.well-known/openid-configuration":
            self._answer(200, json.dumps({"issuer": outside.url, "jwks_uri": f"{outside.url}/keys"}))
        elif parts.path == "/keys":
            self._answer(200, json.dumps({"keys": [outside.key.as_dict(private=False)]}))
        elif parts.path == "/token" and self.headers["Authorization"] == "Bearer the-request-token":
            token = outside.token(parse_qs(parts.query)["audience"][0], ref="main")
            self._answer(200, json.dumps({"value": token}))
        else:
            self._answer(200 if parts.path in outside.states else 404, outside.states.get(parts.path, ""))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.server.writable:
            self.server.states[urlsplit(self.path).path] = body
        self._answer(200 if self.server.writable else 403, "")

    def _answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Outside() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Repository:
    def __init__(self, home, files, **env):
        self.origin, self.clone = home / "origin", home / "job"
        self.artifacts = self.clone / "tillage-artifacts"
        self.env = {"GITLAB_CI": "true", "CI_PIPELINE_ID": "7", "TILLAGE_PLAN_KEY": KEY, **env}
        self.first = self.commit(files)

    def commit(self, files):
        return commit(self.origin, files)

    def check_out(self, *options):
        """Only the artifacts pass from one job to the next."""
        kept = self.clone.with_name("kept")
        if self.artifacts.exists():
            self.artifacts.rename(kept)
        shutil.rmtree(self.clone, ignore_errors=True)
        git(self.origin, "clone", *options, self.origin.as_uri(), self.clone)
        if kept.exists():
            kept.rename(self.artifacts)

    def job(self, command, workpath="", status=0, clone=(), **env):
        self.check_out(*clone)
        env = {**self.env, "COMMAND": command, "WORKPATH": workpath, **env}
        return tillage("ci", cwd=self.clone, env=env, status=status)

    def apply_saved(self, workpath="", **more):
        return self.job("apply", workpath, TILLAGE_SAVED_PLAN="true", **more)

    def litter(self):
        return git(self.clone, "status", "--porcelain", "--ignored", "--", ".", ":!tillage-artifacts")

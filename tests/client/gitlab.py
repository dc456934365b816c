"""A GitLab on loopback that holds one project's states, and is as strict as GitLab's source reads."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "glpat-for-tests"
REPORTER = "glpat-of-a-reporter"
PAGE = 2


class GitLab(ThreadingHTTPServer):
    def __init__(self, path, number, root=""):
        super().__init__(("127.0.0.1", 0), Handler)
        self.path, self.id, self.root = path, number, root
        self.host = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.host}{root}/{path}"
        self.states, self.locked, self.deleted, self.lacks = {}, set(), set(), set()
        self.faults = {}  # the end of a path: the answers that it gets first
        self.downloads, self.authorizations = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def address(self, name):
        return f"{self.host}{self.root}/api/v4/projects/{self.id}/terraform/state/{name}"

    def answer(self, method, path, authorization, body):
        self.authorizations.append(authorization)
        for end, answers in self.faults.items():
            if path.endswith(end) and answers:
                return answers.pop(0)
        if not path.startswith(f"{self.root}/api/"):
            return 302, b"", {"Location": "/users/sign_in"}
        path = path.removeprefix(f"{self.root}/api/")
        scheme, _, token = authorization.partition(" ")
        if scheme == "Basic" and "/terraform/state/" in path:
            token = base64.b64decode(token).decode().partition(":")[2]
        if token not in (TOKEN, REPORTER):
            return 401, {"message": "401 Unauthorized"}
        if path == "graphql":
            return 200, self.graphql(token, **json.loads(body))
        route = re.fullmatch(r"v4/projects/([^/]+)(?:/terraform/state/([^/]+)(/lock|/versions/\d+)?)?", path)
        if not route or unquote(route[1]) not in (self.path, str(self.id)):
            return 404, {"message": "404 Project Not Found"}
        if route[2] is None:
            return 200, {"id": self.id, "path": self.path.split("/")[-1], "path_with_namespace": self.path}
        return self.state(method, route[2], route[3] or "", body) if token == TOKEN else (403, {})

    def state(self, method, raw, rest, body):
        name = unquote(raw)
        if name in self.deleted:
            return 422, {}
        if method != "GET":
            versions = self.states.setdefault(name, {})
            if rest:
                (self.locked.add if method == "POST" else self.locked.discard)(name)
            else:
                versions[json.loads(body)["serial"]] = body
            return 200, {}
        if name not in self.states or (rest and "." in raw):
            return 404, {}
        versions = self.states[name]
        serial = int(rest.rpartition("/")[2]) if rest else max(versions, default=None)
        if serial not in versions:
            return 404 if rest else 204, b""
        self.downloads.append((name, serial))
        return 200, versions[serial]

    def graphql(self, token, query, variables):
        assert set(re.findall(r"\$(\w+):", query)) == set(variables)
        if unknown := [field for field in self.lacks if re.search(rf"\b{field}\b", query)]:
            return {"errors": [{"message": f"Field '{unknown[0]}' doesn't exist on type 'TerraformState'"}]}
        if variables["path"] != self.path:
            return {"data": {"project": None}}
        if "terraformState(name: $name)" in query:
            nodes = [version(serial) for serial in sorted(self.states[variables["name"]], reverse=True)]
            return {"data": {"project": {"terraformState": page(nodes, variables)}}}
        nodes = [self.node(name, query) for name in sorted(self.states) if token == TOKEN]
        return {"data": {"project": page(nodes, variables)}}

    def node(self, name, query):
        fields = {
            "name": name,
            "latestVersion": version(max(self.states[name])) if self.states[name] else None,
            "lockedAt": "2024-05-06T07:08:09Z" if name in self.locked else None,
            "lockedByUser": {"username": "bo"} if name in self.locked else None,
            "deletedAt": "2024-05-06T07:08:09Z" if name in self.deleted else None,
        }
        return {field: value for field, value in fields.items() if field in query}


def version(serial):
    author = {"username": "ann"} if serial % 2 else None
    return {
        "serial": serial,
        "createdAt": f"2024-01-01T08:00:{serial % 60:02}+08:00",
        "createdByUser": author,
    }


def page(nodes, variables):
    end = int(variables["after"] or 0) + PAGE
    info = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
    return {"page": {"nodes": nodes[end - PAGE : end], "pageInfo": info}}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, authorization = self.path.partition("?")[0], self.headers.get("Authorization", "")
        status, body, *headers = self.server.answer(self.command, path, authorization, sent)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | dict(*headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        """Stays quiet."""

import base64
import hmac
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.server.harness import ADMIN, module
from tests.support import tillage, until
from tillage.errors import UsageError

KEY = b"k" * 32
SECRET = "whsec_" + base64.b64encode(KEY).decode()
APP = {"app/main.tf": module()}


@pytest.fixture
def inbox():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.answers.pop(0) if server.answers else 200)
            self.send_header("Retry-After", "600")
            self.send_header("Location", server.url)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hidden-path"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_is_signed_and_retried_with_one_id_after_the_pause_it_asks_for(
    project, client, site, inbox
):
    inbox.answers = [429]
    receiver = client.add_receiver(project.name, "webhook", inbox.url, secret=SECRET)
    run = project.planned(APP, "delete")
    until(lambda: next(client.receivers(project.name)).error)
    assert not site.server.courier.deliver_next(receiver.id, time.time() + 500)
    assert site.server.courier.deliver_next(receiver.id, time.time() + 700)
    (first, _), (headers, body) = inbox.got
    signed = f"{first['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    )
    assert (json.loads(body)["type"], json.loads(body)["data"]["run"]) == ("run.waiting", run.id)
    assert b"thing" not in body
    assert next(client.receivers(project.name)).pending == 0


def test_drift_and_failing_checks_are_told_once_while_another_receiver_hangs(project, client, site, inbox):
    project.applying(APP).apply()
    site.settle()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        dead = client.add_receiver(project.name, "slack", f"http://127.0.0.1:{mute.getsockname()[1]}")
        client.add_receiver(project.name, "webhook", inbox.url, secret=SECRET)
        for _ in range(2):
            project.check().plan("update")
        for _ in range(2):
            project.check().end("failed", "a secret")
        site.settle()
        until(lambda: [each.pending for each in client.receivers(project.name)] == [2, 0], 10)
        client.remove_receiver(project.name, dead.id)
    assert [json.loads(body)["type"] for _, body in inbox.got] == ["run.drifted", "run.failed"]


def test_a_name_cannot_mention_anyone_in_slack(project, client, inbox):
    client.add_receiver(project.name, "slack", inbox.url)
    project.planned({"<!channel> @here/main.tf": module()}, "create")
    text = json.loads(until(lambda: inbox.got)[0][1])["text"]
    assert ("&lt;!channel&gt;" in text, "<" in text, "@here" in text) == (True, False, False)


def test_the_address_is_never_shown_and_never_redirected(project, client, site, inbox):
    said = tillage(
        "notify", "add", project.name, "--webhook", "--json", env=site.env, stdin=f"{inbox.url}\n{SECRET}\n"
    )
    inbox.answers = [307]
    assert "redirects" in client.test_receiver(project.name, json.loads(said.stdout)["id"]).error
    assert len(inbox.got) == 1
    audit = site.http.get(f"/api/v1/audit?project={project.name}", auth=("", ADMIN)).text
    assert ("notify.add" in audit, "hidden-path" in audit + said.stdout) == (True, False)
    for url, secret, problem in (("http://example.invalid", SECRET, "https"), (inbox.url, "short", "base64")):
        with pytest.raises(UsageError, match=problem):
            client.add_receiver(project.name, "webhook", url, secret=secret)

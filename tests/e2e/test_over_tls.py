"""Real engines, runners and the command line against a server with TLS."""

import pytest

from tests.support import until
from tillage.server.tls.authority import Authority


@pytest.fixture
def trusting(team, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(team.folder / "data/tls/ca.pem"))
    return team


@pytest.mark.parametrize("engine", ["tofu", "terraform"])
def test_a_separate_runners_engine_accepts_the_generated_certificate(trusting, engine):
    team = trusting.serve("--tls", "--no-runner", approve="auto")
    team.runner("runner", env={"TILLAGE_ENGINE": engine})
    team.push({"app/main.tf": 'output "a" { value = "over TLS" }'})
    team.settled(expect="applied")
    assert "over TLS" in team.cli("state", "pull", "infra", "app").stdout


def test_the_built_in_runners_engine_needs_no_trust_and_finds_a_restarted_server(team, gate, monkeypatch):
    own = Authority(team.folder / "pki", (), ())
    own.renew()
    monkeypatch.setenv("SSL_CERT_FILE", str(own.certificate))
    team.serve("--tls-cert", own.issued, "--tls-key", own.issued, approve="auto", env={"SSL_CERT_FILE": ""})
    team.push({"app/main.tf": gate.in_apply})
    until(lambda: gate.arrivals)
    port = (team.server.data / "runner-port").read_text()
    team.server.restart()
    team.settled(expect="interrupted")
    assert "first" in team.names()
    assert (team.server.data / "runner-port").read_text() == port

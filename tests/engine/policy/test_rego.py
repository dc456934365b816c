"""Policies, run by the real conftest."""

import json
import shutil
from pathlib import Path

import pytest

from tillage.engine.command import Stop, StoppedError
from tillage.engine.policy import conftest
from tillage.engine.policy.review import MAX_FINDINGS, MAX_MESSAGE, presentable
from tillage.engine.policy.rules import Finding, Policy
from tillage.sandbox.bubblewrap import Bubblewrap, Confined
from tillage.sandbox.site import Site
from tillage.secrets.masking import Masker

PLAN = json.dumps({"resource_changes": [{"address": "a.b", "type": "a"}]}).encode()
DENY = "package main\ndeny contains c.address if { some c in input.resource_changes }\n"


@pytest.fixture
def found(tmp_path):
    def evaluate(files, *, blocking=True, site=None):
        policy = Policy("p", {"p.rego": files} if isinstance(files, str) else files, blocking)
        findings = conftest.evaluate(policy, PLAN, site or Site(tmp_path, tmp_path), Stop())
        return [(finding.level, finding.message) for finding in findings]

    return evaluate


def test_every_namespace_and_kind_of_rule_counts_and_data_is_loaded(found):
    files = {
        "p.rego": DENY,
        "deep/q.rego": 'package a.b\nviolation_x contains {"msg": data.limits.text}\nwarn contains data.note',
        "limits/values.yaml": "text: too large",
        "top.json": '{"note": "mind"}',
        "conftest.toml": 'namespace = "none"\nignore = ".*"',
    }
    assert found(files) == [("blocking", "a.b"), ("blocking", "too large"), ("warning", "mind")]
    assert {level for level, _ in found(files, blocking=False)} == {"warning"}


def test_a_policy_that_is_met_finds_nothing(found):
    assert found('package main\ndeny contains "no" if input.missing') == []


def test_exceptions_are_honoured(found):
    assert found('package main\ndeny_x contains "no"\nexception contains ["x"]') == []


def test_the_syntax_from_before_opa_1_is_read_too(found):
    assert found("package main\ndeny[msg] { msg := input.resource_changes[_].address }") == [
        ("blocking", "a.b")
    ]


def test_a_policy_runs_confined(found, tmp_path):
    site = Confined(Bubblewrap(Path(shutil.which("bwrap"))), tmp_path, tmp_path, tmp_path)
    assert found(DENY, site=site) == [("blocking", "a.b")]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("package main\ndeny contains if {", "p.rego:2"),
        ("package main\nallow := true", "no rule named deny"),
        ({}, "no .rego files"),
        ({"p.rego": DENY, "data.json": "{"}, "data.json"),
        ({"p.rego": DENY, "q.REGO": DENY}, "lower case"),
        ({"../p.rego": DENY}, "outside its folder"),
        ("package main\ndeny if input.resource_changes", "main.deny is not a set of messages"),
        ('package main\ndeny[msg] if { msg := "no" }', "without 'contains'"),
        ("package main\ndeny contains 1", "main.deny is not a set of messages"),
        ("package main\nx := 1 if input\nx := 2 if input\ndeny contains x", "conflict"),
        ("package main\ndeny contains http.send({}).body", "undefined function http.send"),
        ("package main\ndeny contains opa.runtime().version", "undefined function opa.runtime"),
        (
            'package main\ndeny contains parse_config_file("plan.json").x',
            "undefined function parse_config_file",
        ),
    ],
)
def test_a_policy_that_cannot_run_blocks_even_if_it_only_warns(found, files, cause):
    ((level, message),) = found(files, blocking=False)
    assert level == "blocking"
    assert cause in message


def test_a_policy_that_takes_too_long_blocks(found, monkeypatch):
    monkeypatch.setattr(conftest, "SECONDS", 0.3)
    slow = 'package main\nn := numbers.range(1, 9999)\ndeny contains "x" if { n[_] + n[_] + n[_] < 0 }'
    assert found(slow) == [("blocking", "the policy could not be run: it took more than 0.3 seconds")]


def test_without_conftest_a_policy_blocks(found, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("TILLAGE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILLAGE_CONDA_CHANNEL", "not a URL")
    ((level, message),) = found(DENY, blocking=False)
    assert level == "blocking"
    assert "conftest is not on PATH" in message


def test_a_stop_is_not_mistaken_for_a_finding(tmp_path):
    (stop := Stop()).request()
    with pytest.raises(StoppedError):
        conftest.evaluate(Policy("p", {"p.rego": DENY}), PLAN, Site(tmp_path, tmp_path), stop)


def test_findings_are_masked_before_they_are_cut_and_the_worst_are_kept():
    many = [Finding("warning", "p", str(number)) for number in range(500)]
    long = Finding("blocking", "p", "\x1b\n" + "x" * (MAX_MESSAGE - 10) + "hunter2-hunter2" + "y" * 50)
    shown = presentable(
        [*many, long, Finding("forbidden", "protect", "no")], Masker(["hunter2-hunter2"]).mask
    )
    assert [finding.level for finding in shown[:3]] == ["forbidden", "blocking", "warning"]
    assert shown[1].message == "x" * (MAX_MESSAGE - 10) + "***yyyy..."
    assert (len(shown), shown[-1].message) == (MAX_FINDINGS, "and 303 more findings")

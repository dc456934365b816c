import re
import subprocess
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests import programs
from tillage.api.runs import Status
from tillage.engine.changes import Action, Change, Counts
from tillage.engine.policy.rules import Finding
from tillage.server.pulls import comment, excerpts
from tillage.server.pulls.report import Report, Row

MARKER = "<!-- tillage:plan -->"
HEAD, BASE = "a1" * 20, "b2" * 20
URL = "https://tillage.example/runs/7"
START = "Using OpenTofu\n\nOpenTofu will perform the following actions:\n\n"
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
OUR_HTML = re.compile(r"<details><summary><code>[^<>@#\n]*</code>: [\w ,()]+</summary>|</details>")


def row(stack="db", status="planned", actions=(), **more):
    changes = tuple(Change(f"aws_instance.web[{index}]", action) for index, action in enumerate(actions))
    return Row(stack, 7, URL, status, Counts.of(changes), changes, **more)


def report(*rows, **more):
    return Report(HEAD, BASE, rows, **more)


def render(*rows, limit=65_536, **more):
    return comment.render(report(*rows, **more), MARKER, limit)


def old_gitlab_actions(body):
    """It drops carriage returns, and ends a code block at any bare line of three backticks."""
    return re.findall(r"(?m)^/\w+", re.sub(r"(?ms)^```.+?\n```$", "", body.replace("\r", "")))


def assert_only_our_structure(body):
    assert body.startswith(MARKER)
    assert body.count("<!--") == 1
    assert not old_gitlab_actions(body)
    assert not any(line.startswith(("!", "/")) for line in body.splitlines())
    assert body.count("\n<details>") == body.count("\n```\n\n</details>\n")
    assert len({line.count("|") for line in re.findall(r"(?m)^\|.*", re.sub(r"(?s)```.*?```", "", body))}) < 2
    for token in MARKDOWN.parse(body)[1:]:
        assert token.type not in ("code_block", "blockquote_open", "hr", "ordered_list_open")
        if token.type == "heading_open":
            assert token.map == [2, 3]
        if token.type == "html_block":
            assert OUR_HTML.fullmatch(token.content.strip())
        if token.type == "fence":
            assert token.info in ("diff", "text")
            assert body.split("\n")[token.map[1] - 1] == "```"
        for child in token.children or ():
            assert child.type not in ("image", "html_inline", "s_open")
            if child.type == "link_open":
                assert child.attrs["href"] == URL
            if child.type == "text":
                assert not re.search(r"[@#!<>`|*$%&~\[\\]|\w[.:/]\w|GH-1", child.content)


HAZARDS = [
    *["@all", "#1", "GH-1", "!12", "www.a.example", "https://a.example", "[a](b)", "![a](b)", "[a]: b"],
    *["<img src=x>", "</details>", "</code>", MARKER, "&#64;a", "\n/merge\n", "\r/close", "\n!apply"],
    *["`", "``", "\n```\n", "`" * 300, "~~~", "|", "\\", "\n", "\r", "\u2028", "\x00", "\ud800", "\x1b[0m"],
    *[" ", "    ", "1. ", "- ", "> ", "# ", "===", "**", "_", "{}", "word", "語", "Error: ", "<<-EOT"],
]
hostile = st.lists(st.sampled_from(HAZARDS) | st.text(max_size=3), max_size=8).map("".join)


def several(strategy):
    return st.lists(strategy, max_size=3).map(tuple)


rows = st.builds(
    Row,
    stack=hostile,
    run_id=st.just(7),
    url=st.sampled_from([URL, None]),
    status=st.sampled_from(get_args(Status)),
    changes=several(st.builds(Change, hostile, st.sampled_from(get_args(Action)))),
    findings=several(st.builds(Finding, rule=hostile, message=hostile)),
    log=hostile.map(lambda text: f"{START}  + {text}"),
    error=hostile,
    reason=hostile,
)
reports = st.builds(
    report,
    rows,
    rows,
    removed=several(hostile),
    held=several(hostile),
    problem=st.none() | hostile,
    **dict.fromkeys(["untrusted", "may_apply", "merged", "closed"], st.booleans()),
)


@given(reports, st.integers(400, 4000) | st.just(65_536))
def test_hostile_text_yields_only_our_structure_within_any_limit(subject, limit):
    body = comment.render(subject, MARKER, limit)
    assert len(body.encode()) <= limit
    assert_only_our_structure(body)
    assert len(comment.status(subject)[1]) <= 140


@pytest.mark.parametrize("hazard", HAZARDS, ids=range(len(HAZARDS)))
def test_each_hazard_is_inert_in_every_place(hazard):
    failed = Row(hazard, 7, URL, "failed", None, (Change(hazard, "delete"),), error=hazard)
    planned = row(
        hazard, findings=(Finding("warning", hazard, hazard),), reason=hazard, log=f"{START} {hazard}"
    )
    assert_only_our_structure(render(failed, planned, problem=hazard, removed=(hazard,), held=(hazard,)))
    assert_only_our_structure(comment.reply(MARKER, hazard, f"No stack `{hazard}`.\n{hazard}"))


@given(hostile, hostile)
def test_a_reply_is_inert(to, text):
    assert_only_our_structure(comment.reply(MARKER, to, text))


def test_a_reply_keeps_our_words_and_code_spans():
    assert comment.HELP.replace("\n", "\n\n") in comment.reply(MARKER, "ann", comment.HELP)


BEFORE = r"""
resource "terraform_data" "text" { input = "items:\n  - kept\n  - old\nEOT\n- kept\n" }
resource "terraform_data" "swap" { triggers_replace = "a -> b" }
resource "terraform_data" "gone" {}
"""
AFTER = r"""
resource "terraform_data" "text" { input = "items:\n  - kept\n  - new\nEOT\n- kept\n" }
resource "terraform_data" "swap" {
  triggers_replace = "c"
  lifecycle { create_before_destroy = true }
}
resource "terraform_data" "list" { input = ["- kept\n+ kept\n"] }
output "yaml" { value = "- kept\n- kept\n" }
"""


@pytest.mark.parametrize("engine", [programs.TOFU, programs.TERRAFORM], ids=["tofu", "terraform"])
def test_a_real_log_becomes_a_diff_that_colours_only_changes(engine, tmp_path):
    def apply(source):
        (tmp_path / "main.tf").write_text(source)
        command = [engine, "apply", "-auto-approve", "-no-color"]
        env = {"HOME": str(tmp_path), "CHECKPOINT_DISABLE": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return f"Using the engine\n{done.stdout}{done.stderr}"

    apply(BEFORE)
    lines = excerpts.diff(apply(AFTER))
    coloured = [" ".join(line.split()) for line in lines if line.startswith(("+", "-"))]
    assert {"- - old", "+ - new", '- triggers_replace = "a -> b"', '+ triggers_replace = "c"'} < set(coloured)
    assert {'- resource "terraform_data" "gone" {', "+ yaml = <<-EOT"} < set(coloured)
    assert any(line.startswith('-/+ resource "terraform_data" "swap"') for line in coloured)
    assert not any("kept" in line for line in coloured)
    assert not re.search("Using|Refreshing|Creating|complete|cut off", "\n".join(lines))

    body = render(row(status="failed", error="the plan failed", log=apply('output "a" { value = var.b }')))
    assert "on main.tf line 1" in body


def test_a_log_that_is_cut_off_says_so():
    assert "cut off" in render(row(actions=["create"], log=f"{START}  + resource"))


def test_what_is_destroyed_comes_first():
    body = render(row("a", actions=["create"]), row("z", actions=["update", "unknown", "forget", "delete"]))
    assert "⚠️ 2 stacks will change · 1 to delete, 1 to forget, 1 unknown action" in body
    assert body.index("- delete  aws_instance.web[3]") < body.index("| `z`") < body.index("| `a`")


@pytest.mark.parametrize("limit", [65_536, 1_000_000])
@pytest.mark.parametrize(("stacks", "each"), [(200, 50), (1, 10_000)])
def test_a_huge_plan_is_shortened_fairly(stacks, each, limit):
    log = START + f'  - name = "{"語" * 40}" -> null\n' * each + "Plan: 0 to add"
    names = [f"prod/service-{index}" for index in range(stacks)]
    body = render(*(row(name, actions=["delete"] * each, log=log) for name in names), limit=limit)
    assert limit * 0.9 < len(body.encode()) <= limit
    assert "10,000 to delete" in body
    assert "Shortened" in body
    assert all(f"| `{name}` | **{each:,}** |" in body for name in names)
    assert_only_our_structure(body)


def test_a_huge_diff_does_not_crowd_out_a_small_one():
    huge = row("a", actions=["create"], log=START + "  + a = 1\n" * 20_000)
    assert "needle" in render(huge, row("b", actions=["create"], log=f"{START}  + needle = 1\n"))


BLOCKING = (Finding("blocking", "tags", "no owner"),)


@pytest.mark.parametrize(
    ("subject", "state", "words"),
    [
        (report(), "success", "No stack is affected"),
        (report(row(status="unchanged")), "success", "No changes in 1 stack"),
        (report(row()), "success", "1 stack will change"),
        (report(removed=("old",)), "success", "nothing destroyed"),
        (report(row(), row(status="queued")), "pending", "Planning 1 of 2 stacks"),
        (report(row(status="stale")), "pending", "to replan"),
        (report(untrusted=True), "pending", "Waiting for a writer"),
        (report(problem="conflict"), "failure", "Could not plan"),
        (report(row(status="interrupted")), "failure", "failed"),
        (report(row(findings=BLOCKING)), "failure", "Policy blocks"),
        (report(row(status="waiting"), merged=True), "pending", "Merged · 1 stack waiting for approval"),
        (report(row("a", "applied", ["delete"], findings=BLOCKING), merged=True), "success", "1 deleted"),
        (report(row(status="discarded"), closed=True), "success", "Closed · 1 stack not applied"),
    ],
)
def test_the_status_and_the_comment_give_one_verdict(subject, state, words):
    actual, description = comment.status(subject)
    assert actual == state
    assert words in description
    assert description in comment.render(subject, MARKER, 65_536)


def test_only_commands_that_apply_are_offered():
    assert render(row()).endswith("`!replan` · `!help`\n")
    assert "`!apply` · `!unlock`" in render(row(), may_apply=True, held=("db",))
    assert "`!apply --allow-destroy`" in render(row(actions=["replace"]), may_apply=True)
    assert f"`!replan {HEAD}`" in render(untrusted=True)
    assert "`!" not in render(row(), may_apply=True, merged=True)


def test_a_run_without_a_url_names_the_command_that_shows_it():
    assert "planned, outputs only | `tillage run show 7`" in render(replace(row(), url=None))

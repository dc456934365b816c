import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.server.pulls import comment
from tillage.server.pulls.commands import Command, Mistake, parse

SHA = "ab12" * 10


@pytest.mark.parametrize(
    ("body", "command"),
    [
        ("!replan", Command("replan")),
        ("\r\n  \r\n  !RePlan   Prod/db \r\nthanks", Command("replan", "Prod/db")),
        ("！help", Command("help")),
        ("!unlock\n\n> !apply\n```\n!apply\n```\n    !apply\n!deploy", Command("unlock")),
        (f"!replan {SHA.upper()}", Command("replan", commit=SHA)),
        (f"!replan db {'c' * 64}", Command("replan", "db", "c" * 64)),
        (f"!replan --commit {SHA[:12]} db", Command("replan", "db", SHA[:12])),
        (f"!replan —commit={SHA[:12]}", Command("replan", commit=SHA[:12])),
        (f"!replan {SHA[:12]}", Command("replan", SHA[:12])),
        ("!apply .", Command("apply", ".")),
        ("!apply `my stack` --allow-destroy", Command("apply", "my stack", allow_destroy=True)),
        ("!apply\xa0—allow-destroy “my stack”", Command("apply", "my stack", allow_destroy=True)),
        ("!apply '--allow-destroy'", Command("apply", "--allow-destroy")),
    ],
)
def test_commands_are_read_as_people_type_them(body, command):
    assert parse(body) == command


@pytest.mark.parametrize(
    "body",
    [
        *["", "please\n!apply", "> !apply", "```\n!apply\n```", "    !apply", "\t!apply", "`!apply`"],
        *[
            "![image](x)",
            "!12",
            "!deploy",
            "!helm upgrade",
            "!!apply",
            comment.reply("<!-- t -->", "a", "!apply"),
        ],
    ],
)
def test_other_comments_are_not_ours(body):
    assert parse(body) is None


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("!plan", "`!replan`"),
        ("!aply", "`!apply`"),
        ("!unlcok", "`!unlock`"),
        ("!apply --force", "`--force`"),
        ("!apply --allow-destroy=false", "`--allow-destroy=false`"),
        ("!replan --allow-destroy", "`--allow-destroy`"),
        ("!apply db right now", "`right now`"),
        ("!apply?", "`?`"),
        ("!unlock db", "`db`"),
        ("!replan --commit abc123", "12 hex digits"),
        ("!replan --commit", "12 hex digits"),
        (f"!replan {SHA} {SHA}", SHA),
        ("!replan\ntext\n!apply", "`!apply` is a second"),
    ],
)
def test_a_mistake_is_named(body, named):
    mistake = parse(body)
    assert isinstance(mistake, Mistake)
    assert named in mistake.message


@given(st.sampled_from(["!apply ", "!replan ", "!"]), st.text())
def test_no_text_allows_destruction_without_saying_so(start, rest):
    command = parse(start + rest)
    if isinstance(command, Command) and command.allow_destroy:
        assert "allow-destroy" in rest.lower()

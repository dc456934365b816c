import re
from pathlib import Path

import pytest

from tillage.errors import UsageError
from tillage.hcl.config import Config, Rule, json_schema, parse_config

DOCS = Path(__file__).parents[2] / "docs"
RULE = "stacks:\n  - path: a\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_typed_in_files_from_any_editor(encoding):
    text = RULE + "    version: 1.10\n    workspace: no\n    stack: True\n    watch:\n"
    config = parse_config(text.replace("\n", "\r\n").encode(encoding))
    assert config.stacks == (Rule(path="a", version="1.10", workspace="no", stack=True),)


@pytest.mark.parametrize("text", ["", "# Nothing yet\n", "---\n", "stacks:\n"])
def test_an_empty_file_sets_nothing(text):
    assert parse_config(text.encode()) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nstack: []", ":2: unknown key `stack`; the keys here are stacks"),
        (RULE + "    var_file:\n      - a", ":3: unknown key `var_file`; the keys here are depends_on, "),
        (RULE + "    variants:\n      x:\n        path: b", ":5: unknown key `path`"),
        (RULE + "    path: b", ":3: duplicate key `path`"),
        (RULE + "    engine: pulumi", ":3: stacks[0].engine: unknown engine 'pulumi'; use tofu or terraform"),
        (RULE + "    workspace:", ":3: stacks[0].workspace: expected text, got nothing"),
        (RULE + "    watch: x", ":3: stacks[0].watch: expected a list, got text"),
        (RULE + "    workspace: ../x", ":3: stacks[0].workspace: a name may hold only"),
        (RULE + "    variants:\n      a/b:", ":3: stacks[0].variants: a name may hold only"),
        (RULE + "  - engine: tofu", ":3: stacks[1]: object missing required field `path`"),
        (RULE + "  - path: **/b", "; quote a glob that starts with *"),
        (RULE + "---\n" + RULE, ":3: expected a single document"),
        ("[]", ":1: expected a mapping, got a list"),
        ("stacks: \0", "save it as UTF-8"),
        ("stacks: " + "[" * 2000, "nested too deeply"),
        ("stacks: &a [*a]", "too many values or levels"),
    ],
    ids=lambda value: value[-30:].replace("\0", ""),
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_config(text.encode())


def test_aliases_work_but_cannot_multiply_without_bound():
    config = parse_config(b"stacks: [{path: a, watch: &w [x]}, {path: b, watch: *w}]")
    assert config.stacks[1].watch == ("x",)
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 10)]
    with pytest.raises(UsageError, match="too many values"):
        parse_config("\n".join(["k0: &k0 x", *levels]).encode())


def test_the_published_schema_is_current():
    published = (DOCS / "tillage.schema.json").read_text()
    assert published == json_schema(), "run: python -m tillage.hcl.config > docs/tillage.schema.json"


def test_the_manual_s_example_is_valid():
    (example,) = re.findall(r"```yaml\n(.*?)```", (DOCS / "stacks.md").read_text(), re.DOTALL)
    assert parse_config(example.encode()).stacks

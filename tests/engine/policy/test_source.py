"""Rules and Vault keys in `tillage.yaml`."""

import pytest

from tests.support import commit, write
from tillage.engine.policy.rules import Policy, Rules
from tillage.engine.policy.source import MAX_BYTES, rules_of
from tillage.errors import UsageError
from tillage.hcl.affected import changes_since
from tillage.hcl.stacks import VaultKeys, stacks_at
from tillage.hcl.tree import DiskTree, GitTree

CONFIG = """
stacks:
  - path: "**"
    providers: [hashicorp/*]
  - path: prod/*
    protect: [aws_kms_*]
    policies: [rego]
    vault: {path: ci, env: {A: a, B: b}, var_files: [one]}
  - path: prod/*
    protect: []
    providers: ["*/aws"]
    policies: [{path: rego, blocking: false}, {path: ./own, blocking: no}]
    vault: {env: {B: c}, var_files: [two]}
"""
FILES = {"tillage.yaml": CONFIG, "rego/a.rego": "a", "rego/d/b.json": "b", "rego/conftest.toml": "c"}


def test_rules_only_tighten_and_bind_a_stack_that_a_commit_does_not_have(tmp_path):
    with GitTree(tmp_path, commit(tmp_path, FILES)) as tree:
        assert rules_of(tree, "prod/new", "prod/new") == Rules(
            ("aws_kms_*",),
            (("hashicorp/*",), ("*/aws",)),
            (Policy("rego", {"a.rego": "a", "d/b.json": "b"}), Policy("prod/new/own", {}, blocking=False)),
        )


def test_renaming_a_variant_does_not_shed_its_rules(tmp_path):
    config = "stacks: [{path: a, variants: {dev: {}, prod: {protect: [x]}}}]"
    tree = DiskTree(write(tmp_path, {"tillage.yaml": config}))
    found = [rules_of(tree, name, "a").protected for name in ("a:dev", "a:prod", "a:live", "a")]
    assert found == [(), ("x",), ("x",), ("x",)]


def test_later_vault_keys_add_to_earlier_ones(tmp_path):
    tree = DiskTree(write(tmp_path, FILES))
    expected = VaultKeys("ci", env=(("A", "a"), ("B", "c")), var_files=("one", "two"))
    assert {stack.vault for stack in stacks_at(tree, "prod/a") + stacks_at(tree, "dev")} == {expected, None}


@pytest.mark.parametrize(
    "change",
    [
        {"rego/d/b.json": "new"},
        {"rego/a.rego": None},
        {"tillage.yaml": CONFIG.replace("aws_kms_*", "x")},
        {"tillage.yaml": CONFIG.replace("B: c", "B: d")},
    ],
)
def test_a_change_of_rules_affects_the_stacks_they_bind(tmp_path, change):
    base = commit(tmp_path, {**FILES, "prod/a/main.tf": "locals {}", "dev/main.tf": "locals {}"})
    assert [stack.name for stack in changes_since(write(tmp_path, change), base)] == ["prod/a"]


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("protect: [a.b.c]", ":3: .*not a pattern of resources"),
        ("providers: [aws]", ":3: .*not a pattern of providers"),
        ("providers:", ":3: .*expected a list"),
        ("policies: [{path: a, block: no}]", ":3: unknown key `block`; the keys here are blocking, path"),
        ("vault: {envs: {}}", ":3: unknown key `envs`; the keys here are backend_config"),
        ("vault: {env: {a b: c}}", ":3: .*a variable's name"),
        ("vault: {env: {A: [c]}}", ":3: .*expected text"),
        ("policies: [../../x]", "leads outside the repository"),
        ("policies: [large]", "over the limit"),
        ("policies: [loop]", "leads back to itself"),
    ],
)
def test_a_mistake_is_named(tmp_path, setting, problem):
    config = f"stacks:\n- path: a\n  {setting}"
    write(tmp_path, {"tillage.yaml": config, "large/a.json": b" " * (MAX_BYTES + 1), "loop/.keep": ""})
    (tmp_path / "loop/again").symlink_to(".")
    with pytest.raises(UsageError, match=problem):
        rules_of(DiskTree(tmp_path), "a", "a")

import pytest

from tests.support import commit, write
from tillage.errors import UsageError
from tillage.hcl.stacks import Stack, find_stacks, in_order, repository_root, stacks_at
from tillage.hcl.tree import DiskTree

PLAIN = 'resource "terraform_data" "x" {}\n'
PROVIDER = 'provider "aws" {}\n'
BACKEND = 'terraform {\n  backend "s3" {}\n}\n'


def calls(source):
    return f'module "m" {{ source = "{source}" }}\n'


def found(root, folders, config=None):
    write(root, {f"{folder}/main.tf": text for folder, text in folders.items()})
    return find_stacks(DiskTree(write(root, {} if config is None else {"tillage.yaml": config})))


def names(stacks):
    return [stack.name for stack in stacks]


LAYOUTS = {
    "accounts beside shared modules": (
        {"resources/prod/iam": calls("../../../modules/iam"), "resources/test/iam": PLAIN},
        {"modules/iam": PLAIN, "modules/unused": PROVIDER, "modules/iam/examples/full": BACKEND},
    ),
    "a stack at the root": ({".": calls("./network")}, {"network": PROVIDER, "tests/setup": PROVIDER}),
    "a module's own repository": ({}, {".": PLAIN, "examples/a": calls("../.."), "test/a": PROVIDER}),
    "a stack that its test calls": ({"app": PROVIDER}, {"app/tests/a": calls("../..")}),
    "a stack that another calls": ({"a": BACKEND, "b": calls("../a")}, {}),
    "environments": ({"envs/test": BACKEND, "envs/staging": PLAIN, "test": PROVIDER}, {}),
    "environments that call their parent": ({"a/test": calls("../"), "a/prod": calls("../")}, {"a": PLAIN}),
    "fixtures": ({}, {"test/fixtures/a": BACKEND, "tests/a": PROVIDER, "x/testdata": PLAIN}),
    "caches": ({"a": PLAIN, ".deploy": PLAIN}, {"a/.terraform/m": BACKEND, "node_modules/x": PLAIN}),
    "broken code": ({"a": 'resource "x" { = "\n' + calls("../lib"), "b": "\0\xff"}, {"lib": PLAIN}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_root_modules_are_stacks_and_nothing_else_is(tmp_path, layout):
    stacks, others = LAYOUTS[layout]
    assert names(found(tmp_path, stacks | others)) == sorted(stacks)


def test_ignored_folders_and_other_repositories_are_left_out(tmp_path):
    commit(tmp_path, {".gitignore": "build/\n", "a/main.tofu": PLAIN, "b/main.tf.json": "{}"})
    commit(tmp_path / "vendored", {"main.tf": PLAIN})
    assert names(found(tmp_path, {"build": PLAIN, "new": PLAIN, "new/build/x": PLAIN})) == ["a", "b", "new"]


def test_a_folder_that_only_lends_files_is_not_a_stack(tmp_path):
    write(tmp_path, {"dev/main.tf": PLAIN, "setup/provider.tf": PROVIDER, "prod/terraform.tfvars": ""})
    (tmp_path / "prod/main.tf").symlink_to("../dev/main.tf")
    (tmp_path / "prod/provider.tf").symlink_to("../setup/provider.tf")
    assert names(found(tmp_path, {})) == ["dev", "prod"]


def test_rules_choose_what_is_a_stack(tmp_path):
    config = """
        stacks:
          - {path: "sandbox/**", stack: false}
          - {path: "**", engine: tofu}
          - {path: sandbox/kept/}
          - {path: "examples/*", stack: true}
          - {path: removed, stack: false}
    """
    folders = dict.fromkeys(("a", "sandbox/x", "sandbox/kept", "examples/live", "modules/m"), PLAIN)
    assert names(found(tmp_path, folders, config)) == ["a", "examples/live", "sandbox/kept"]


def test_later_rules_replace_values_and_add_to_lists(tmp_path):
    config = """
        stacks:
          - {path: "**", engine: terraform, version: 1.10, var_files: [a.tfvars], watch: [policy/**]}
          - {path: envs/*, depends_on: [envs/net], variants: {dev: , prod: {workspace: default}}}
          - {path: envs/app, var_files: [b.tfvars], watch: [../shared]}
          - {path: dns, engine: tofu, workspace: w, depends_on: [../envs/net, "envs/app:dev"]}
    """
    stacks = found(tmp_path, dict.fromkeys(("envs/app", "envs/net", "dns"), PLAIN), config)
    dns, app, app_prod, net, _ = stacks
    assert app == Stack(
        name="envs/app:dev",
        path="envs/app",
        workspace="dev",
        var_files=("a.tfvars", "b.tfvars"),
        engine="terraform",
        version="1.10",
        depends_on=("envs/net:dev",),
        watch=("policy/**", "envs/shared"),
    )
    assert (app_prod.workspace, net.depends_on) == ("default", ())
    assert (dns.version, dns.depends_on) == (None, ("envs/net:dev", "envs/net:prod", "envs/app:dev"))
    assert stacks_at(DiskTree(tmp_path), "envs/app/") == [app, app_prod]
    assert names(in_order(stacks)) == [
        "envs/net:dev",
        "envs/app:dev",
        "envs/net:prod",
        "dns",
        "envs/app:prod",
    ]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{path: typo}", "`typo` is not a folder with .tf files"),
        ("{path: a, depends_on: [typo]}", "a depends on `typo`, which is not a stack"),
        ("{path: a, variants: {x: {workspace: y}, y: }}", "would share a state"),
        ("{path: a, workspace: w, variants: {x: }}", "set `workspace` in each"),
    ],
)
def test_a_rule_that_cannot_hold_is_an_error(tmp_path, rule, message):
    with pytest.raises(UsageError, match=message):
        found(tmp_path, {"a": PLAIN}, f"stacks: [{rule}]")


def test_a_misnamed_configuration_file_is_not_passed_over(tmp_path):
    with pytest.raises(UsageError, match=r"rename it to tillage\.yaml"):
        stacks_at(DiskTree(write(tmp_path, {"tillage.yml": ""})), ".")


def test_a_cycle_is_named_and_outside_dependencies_are_ignored():
    a, b, c = (Stack(name, name, depends_on=(other,)) for name, other in ("ab", "bc", "ca"))
    assert in_order([a, b]) == [b, a]
    with pytest.raises(UsageError, match="a -> b -> c -> a"):
        in_order([a, b, c])


def test_the_root_is_the_nearest_checkout_or_configuration(tmp_path):
    write(tmp_path, {"r/.git": "", "r/a/b/f": "", "r/infra/tillage.yaml": "", "r/infra/c/f": ""})
    assert repository_root(tmp_path / "r/a/b") == tmp_path / "r"
    assert repository_root(tmp_path / "r/infra/c") == tmp_path / "r/infra"

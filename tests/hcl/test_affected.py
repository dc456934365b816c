import json

import pytest

from tests.support import commit, git, write
from tillage.errors import UsageError
from tillage.hcl.affected import affected, changed_paths, changes_since
from tillage.hcl.tree import GitTree

STACK = 'resource "terraform_data" "x" {}\n'


def calls(source):
    return f'module "m" {{\n  source = "{source}"\n}}\n'


def uses(expression, name="input"):
    return f'resource "terraform_data" "y" {{\n  {name} = {expression}\n}}\n'


class Repository:
    def __init__(self, root):
        self.root = root

    def start(self, files, links=None):
        write(self.root, {"other/main.tf": STACK, **files})
        self.link(links or {})
        commit(self.root, {})

    def link(self, links):
        for name, target in links.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).unlink(missing_ok=True)
            (self.root / name).symlink_to(target)

    def change(self, files):
        """The names affected; the working tree and the two commits must agree on them."""
        old = git(self.root, "rev-parse", "HEAD")
        write(self.root, files)
        uncommitted = changes_since(self.root, old)
        new, git_dir = commit(self.root, {}), self.root / ".git"
        with GitTree(git_dir, old) as before, GitTree(git_dir, new) as after:
            stacks = affected(before, after, changed_paths(git_dir, old, new))
        assert stacks == uncommitted
        return [stack.name for stack in stacks]

    def touch(self, path):
        file = self.root / path
        return self.change({path: (file.read_text() if file.exists() else "") + "\n"})


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_change_reaches_stacks_through_nested_modules(repository):
    repository.start(
        {
            "a/main.tf": calls("../modules/outer"),
            "b/main.tf": calls("../modules/inner"),
            "modules/outer/main.tf": calls("../inner"),
            "modules/inner/main.tf": STACK,
            "modules/inner/examples/basic/main.tf": calls("../.."),
        }
    )
    assert repository.touch("modules/inner/main.tf") == ["a", "b"]
    assert repository.touch("modules/outer/new.tofu") == ["a"]
    assert repository.touch("modules/outer/files/data.json") == ["a"]
    assert repository.touch("modules/inner/examples/basic/main.tf") == []
    assert repository.touch("modules/inner/tests/basic.tftest.hcl") == []
    assert repository.touch("modules/inner/.terraform.lock.hcl") == []
    assert repository.change({"modules/outer/main.tf": None, "modules/outer/new.tofu": None}) == ["a"]


def test_documents_and_nested_stacks_do_not_plan_the_parent(repository):
    name = uses("basename(abspath(path.module))") + uses("path.module", "working_dir")
    repository.start({"a/main.tf": "# See ./README.md\n" + name, "a/b/main.tf": STACK, "a/b/x.json": ""})
    assert repository.touch("a/README.md") == []
    assert repository.touch("a/b/main.tf") == ["a/b"]
    assert repository.touch("a/b/x.json") == ["a/b"]
    assert repository.touch("a/build.sh") == ["a"]
    assert repository.change({"a/b/main.tf": None, "a/b/x.json": None}) == []


def test_a_stack_at_the_root_ignores_the_application_beside_it(repository):
    repository.start({"main.tf": uses('"python build.py"', "command") + uses('"lambda"', "source_dir")})
    assert repository.touch("src/app.py") == []
    assert repository.touch("other/main.tf") == ["other"]
    assert repository.touch("build.py") == ["."]
    assert repository.touch("lambda/README.md") == ["."]
    assert repository.touch("terraform.tfvars") == ["."]


@pytest.mark.parametrize(
    ("configuration", "read", "unread"),
    [
        (uses('file("../data/a.txt")'), "data/a.txt", "data/b.txt"),
        (uses('file("README.md")'), "s/README.md", "s/NOTES.md"),
        (uses('file("${path.module}/../data/a b.txt")'), "data/a b.txt", "data/b.txt"),
        (uses('filebase64sha256("${path.root}/../data/a.zip")'), "data/a.zip", "data/b.zip"),
        (uses('templatefile(\n"${path.cwd}/../data/a", { b = file("../data/b") })'), "data/b", "data/c"),
        (uses('yamldecode(file("../data/${var.env}.yaml")).key'), "data/dev.yaml", "data/dev.json"),
        (uses('fileset("${path.module}/../data", "**/*.json")'), "data/x/a.json", "data/x/a.txt"),
        (uses('fileset(path.module, "../data/{a,b}.json")'), "data/a.json", "data/a.txt"),
        (uses('file(var.on ? "../data/a" : "../data/b")'), "data/b", "data/c"),
        (uses('file(format("%s/../data/%s", path.module, "a"))'), "data/a", "data/b"),
        (uses('file(join("/", [path.module, "..", "data", "a"]))'), "data/a", "data/b"),
        (uses('file("${dirname(abspath(path.module))}/data/a")'), "data/a", "data/b"),
        (uses('file("${var.folder}/key.pem")'), "data/key.pem", "data/a"),
        (uses('{\n a = b\n (c) = 1e3\n d = file("../data/a")\n}'), "data/a", "data/b"),
        (uses('{{ file("../data/a")'), "data/a", "README.md"),
        (uses("file(var.path)"), "data/anything", "README.md"),
        (uses('<<-E\n  ${file("../data/a")}\n  E'), "data/a", "data/b"),
        (uses('"%{if var.on}${file("../data/a")}%{endif}"'), "data/a", "data/b"),
        (uses('"${path.module}/../data/src"', "source_dir"), "data/src/deep/x.md", "data/src2/x"),
        (uses('"%{if var.on}sh ${path.module}/../data/a%{endif}"', "command"), "data/a", "data/b"),
        (uses('file("../data/a%{if var.on}b%{endif}.txt")'), "data/a.txt", "data/b.txt"),
        (uses("path.module", "source_dir"), "s/README.md", "data/a"),
        (uses('"../data/a.bin"', "source"), "data/a.bin", "data/b.bin"),
        (uses('"index.md"', "source"), "s/index.md", "s/README.md"),
        (uses('["sh", "${path.module}/../data/a.sh"]', "program"), "data/a.sh", "data/b.sh"),
        (uses('"cd ../data/app && make"', "command"), "data/app/Makefile", "data/a"),
        ('locals {\n d = "${path.module}/../data"\n}\n' + uses('file("${local.d}/a")'), "data/a", "data/b"),
        ('locals {\n d = "../data"\n e = "${local.d}/x"\n}\n' + uses("local.e"), "data/x/a", "data/b"),
        ('locals {\n a = local.b\n b = "${local.a}/x"\n}\n' + uses("file(local.a)"), "data/x", "data/y"),
        ('variable "key" {\n default = "../data/a"\n}\n', "data/a", "data/b"),
        ('# file("../data/b")\n' + uses('file("../data/a")'), "data/a", "data/b"),
    ],
)
def test_a_stack_is_affected_by_exactly_the_files_it_reads(repository, configuration, read, unread):
    repository.start({"s/main.tf": configuration})
    assert repository.touch(read) == ["s"]
    assert repository.touch(unread) == []
    assert repository.change({read: None}) == ["s"]


def test_a_module_reads_plain_paths_from_the_stack_that_calls_it(repository):
    module = uses('[file("../a.txt"), file("${path.module}/../b.txt")]')
    repository.start({"envs/s/main.tf": calls("../../modules/m"), "modules/m/main.tf": module})
    assert repository.touch("envs/a.txt") == ["envs/s"]
    assert repository.touch("modules/b.txt") == ["envs/s"]
    assert repository.touch("envs/b.txt") == []


def test_reads_are_found_in_json_syntax_variable_files_and_templates(repository):
    document = {"locals": {"d": "../data"}, "output": {"o": {"value": '${file("${local.d}/json")}'}}}
    repository.start(
        {
            "j/main.tf.json": json.dumps(document),
            "v/main.tf": STACK,
            "v/terraform.tfvars": 'code = "../data/code"\n',
            "t/main.tf": uses('templatefile("../data/t.tftpl", {})'),
            "data/t.tftpl": 'key: ${file("../data/inner")}\n',
        }
    )
    assert repository.touch("data/json") == ["j"]
    assert repository.touch("data/code/x.py") == ["v"]
    assert repository.touch("data/inner") == ["t"]


def test_variable_files_affect_only_their_own_variant(repository):
    config = """
        stacks:
          - path: app
            var_files: [../common.tfvars]
            variants:
              dev: {var_files: [dev.tfvars]}
              prod: {var_files: [prod.tfvars], watch: ["policies/*.rego"]}
    """
    repository.start({"app/main.tf": STACK, "tillage.yaml": config})
    assert repository.touch("app/dev.tfvars") == ["app:dev"]
    assert repository.touch("common.tfvars") == ["app:dev", "app:prod"]
    assert repository.touch("app/x.auto.tfvars") == ["app:dev", "app:prod"]
    assert repository.change({"app/x.auto.tfvars": None}) == ["app:dev", "app:prod"]
    assert repository.touch("policies/a.rego") == ["app:prod"]
    assert repository.touch("policies/a.txt") == []
    assert repository.touch("tillage.yaml") == []
    assert repository.change({"tillage.yaml": config.replace("dev: {", "dev: {version: 1.9, ")}) == [
        "app:dev"
    ]


def test_repairing_tillage_yaml_plans_everything(repository):
    repository.start({"a/main.tf": STACK, "tillage.yaml": "stax: []"})
    assert repository.change({"tillage.yaml": "stacks: []"}) == ["a", "other"]


def test_the_nearest_version_file_and_the_lock_file_count(repository):
    repository.start({"envs/a/main.tf": STACK, "envs/b/main.tf": STACK, "envs/b/.terraform-version": "1.5.7"})
    assert repository.touch(".terraform-version") == ["envs/a", "other"]
    assert repository.touch("envs/.opentofu-version") == ["envs/a", "envs/b"]
    assert repository.change({"envs/b/.terraform-version": None}) == ["envs/b"]
    assert repository.touch("envs/a/.terraform.lock.hcl") == ["envs/a"]


def test_changes_are_followed_through_symbolic_links(repository):
    repository.start(
        {
            "a/main.tf": STACK,
            "b/main.tf": calls("./modules/current"),
            "c/main.tf": uses('"../code"', "source_dir"),
            "common/versions.tf": "terraform {}\n",
            "modules/v1/main.tf": STACK,
            "modules/v2/main.tf": STACK,
            "lib/x.py": "",
        },
        links={
            "a/versions.tf": "../common/versions.tf",
            "a/terraform.tfvars": "../common/values",
            "a/loop": "loop",
            "b/modules": "../modules",
            "modules/current": "v1",
            "code/lib": "../lib",
            "code/again": ".",
        },
    )
    assert repository.touch("common/versions.tf") == ["a"]
    assert repository.touch("common/values") == ["a"]
    assert repository.touch("modules/v1/main.tf") == ["b"]
    assert repository.touch("modules/v2/main.tf") == []
    assert repository.touch("modules/v2/data.json") == []
    assert repository.touch("lib/x.py") == ["c"]
    repository.link({"modules/current": "v2"})
    assert repository.change({}) == ["b"]


def test_a_move_affects_both_ends_and_a_removed_stack_is_not_listed(repository):
    repository.start({"a/main.tf": STACK, "a/x.tf": uses("1"), "b/main.tf": STACK, "c/main.tf": STACK})
    git(repository.root, "mv", "a/x.tf", "b/x.tf")
    git(repository.root, "mv", "c", "d")
    assert repository.change({}) == ["a", "b", "d"]


def test_a_folder_that_is_no_longer_called_is_a_new_stack(repository):
    repository.start({"a/main.tf": calls("../b"), "b/main.tf": STACK})
    assert repository.change({"a/main.tf": STACK}) == ["a", "b"]


def test_a_computed_module_source_may_be_any_module(repository):
    repository.start({"a/main.tf": calls("../modules/${var.kind}"), "modules/m/main.tf": STACK})
    assert repository.touch("modules/m/main.tf") == ["a"]
    assert repository.touch("other/main.tf") == ["other"]


def test_a_submodule_pointer_affects_the_stacks_that_use_it(tmp_path):
    first = commit(tmp_path, {"a/main.tf": calls("../vendor/net/vpc"), "b/main.tf": STACK})
    commits = []
    for pointer in (first, "1" * 40):
        git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{pointer},vendor/net")
        git(tmp_path, "commit", "-m", "Move the pointer")
        commits.append(git(tmp_path, "rev-parse", "HEAD"))
    with GitTree(tmp_path / ".git", commits[0]) as old, GitTree(tmp_path / ".git", commits[1]) as new:
        assert [s.name for s in affected(old, new, changed_paths(tmp_path / ".git", *commits))] == ["a"]


def test_a_working_tree_counts_everything_since_the_fork_but_not_the_other_branch(tmp_path):
    commit(
        tmp_path, {f"{name}/main.tf": STACK for name in ("committed", "staged", "edited", "theirs", "new")}
    )
    git(tmp_path, "branch", "work")
    commit(tmp_path, {"theirs/x.tf": ""})
    git(tmp_path, "switch", "work")
    commit(tmp_path, {"committed/x.tf": ""})
    write(tmp_path, {"staged/x.tf": "", "edited/main.tf": "", "new/é x.tf": "", "theirs/.terraform/x": ""})
    git(tmp_path, "add", "staged")
    assert [s.name for s in changes_since(tmp_path, "main")] == ["committed", "edited", "new", "staged"]


def test_a_root_below_the_checkout_sees_modules_above_it(tmp_path):
    files = {"infra/tillage.yaml": "", "infra/a/main.tf": calls("../../lib"), "infra/b/main.tf": STACK}
    empty = commit(tmp_path, {"lib/main.tf": STACK})
    commit(tmp_path, files)
    write(tmp_path, {"lib/new.tf": ""})
    assert [s.name for s in changes_since(tmp_path / "infra", "HEAD")] == ["a"]
    assert [s.name for s in changes_since(tmp_path / "infra", empty)] == ["a", "b"]


@pytest.mark.parametrize("ref", ["nowhere", "--output=written", "", "HEAD..HEAD"])
def test_a_ref_must_be_a_commit_and_is_never_an_option(tmp_path, ref):
    commit(tmp_path, {"a/main.tf": STACK})
    with pytest.raises(UsageError, match="is not a commit"):
        changes_since(tmp_path, ref)
    assert git(tmp_path, "status", "--porcelain") == ""

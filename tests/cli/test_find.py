import pytest

from tests.support import commit, json_lines, tillage, write

CALL = 'module "m" { source = "../../../modules/m" }\n'


@pytest.fixture
def repository(tmp_path):
    files = {"resources/prod/iam/main.tf": CALL, "resources/prod/dns/main.tf": "", "modules/m/main.tf": ""}
    commit(tmp_path, {**files, "resources/prod2/iam/main.tf": CALL})
    return tmp_path


def find(folder, *args):
    return tillage("find", *args, cwd=folder).stdout.splitlines()


def test_stacks_below_here_are_listed_relative_to_here(repository):
    assert find(repository) == ["resources/prod/dns", "resources/prod/iam", "resources/prod2/iam"]
    assert find(repository / "resources/prod") == ["dns", "iam"]
    assert find(repository / "resources/prod/iam") == ["."]
    assert find(repository / "modules") == []


def test_since_sees_changes_outside_the_current_folder(repository):
    assert find(repository, "--since", "HEAD") == []
    write(repository, {"modules/m/new.tf": ""})
    assert find(repository / "resources/prod", "--since", "HEAD") == ["iam"]


def test_json_has_each_stack_s_settings(tmp_path):
    write(
        tmp_path, {"a/main.tf": "", "tillage.yaml": "stacks: [{path: a, version: 1.10, variants: {dev: }}]"}
    )
    assert json_lines(tillage("find", "--json", cwd=tmp_path / "a")) == [
        {
            "stack": ".:dev",
            "name": "a:dev",
            "path": "a",
            "workspace": "dev",
            "var_files": [],
            "engine": None,
            "version": "1.10",
            "depends_on": [],
            "watch": [],
            "protect": [],
            "providers": [],
            "policies": [],
            "vault": None,
        }
    ]


def test_mistakes_are_one_line_and_bad_usage(repository):
    assert "`typo` is not a commit" in tillage("find", "--since", "typo", cwd=repository, status=2).stderr
    write(repository, {"tillage.yaml": "\nengines: tofu\n"})
    (line,) = tillage("find", cwd=repository, status=2).stderr.splitlines()
    assert line.startswith("tillage: tillage.yaml:2: unknown key `engines`")


def test_since_needs_a_repository(tmp_path):
    done = tillage("find", "--since", "main", cwd=tmp_path, env={"LC_ALL": "C"}, status=1)
    assert "not a git repository" in done.stderr

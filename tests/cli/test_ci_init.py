"""The pipelines that `tillage ci init` writes."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests import programs
from tests.cli.pipelines import ONE, Repository, serving
from tests.support import TILLAGE, tillage, write

SOURCE = "https://git.example.invalid/tools/tillage.git@v1"
# Stands in for making a virtual environment, whose `pip` would need the network.
PYTHON = f"""#!/bin/sh
mkdir -p "$3/bin"
printf '#!/bin/sh\\ntest "$3" = git+{SOURCE} && ln -sf {TILLAGE} "%s"\\n' "$3/bin/tillage" > "$3/bin/pip"
chmod +x "$3/bin/pip"
"""


def written(folder, system, *options):
    done = tillage("ci", "init", system, "--source", SOURCE, *options, cwd=folder)
    return folder / done.stdout.strip()


@pytest.mark.parametrize(("system", "schema"), [("gitlab", "gitlab-ci"), ("github", "github-workflows")])
def test_a_pipeline_meets_its_systems_schema(tmp_path, system, schema):
    write(tmp_path, {"alone/.git": "", "served/.git": ""})
    server = ["--server", "https://tillage.example.invalid", "--project", "my infra", "--branch", "1.0"]
    paths = [written(tmp_path / "alone", system), written(tmp_path / "served", system, *server)]
    checks = [[Path(TILLAGE).with_name("check-jsonschema"), "--builtin-schema", f"vendor.{schema}"]]
    for check in [*checks, *([[programs.TOOLS / "actionlint"]] if system == "github" else [])]:
        done = subprocess.run([*check, *paths], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_init_overwrites_nothing_and_takes_no_text_that_could_run(tmp_path):
    write(tmp_path, {".git": "", "Jenkinsfile": "mine"})
    assert "exists" in tillage("ci", "init", "jenkins", "--source", SOURCE, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "Jenkinsfile").read_text() == "mine"
    for source in ("tillage", "./a'b", "./${{ x }}", "https://me:secret@git.example.invalid/t"):
        assert "--source" in tillage("ci", "init", "--source", source, cwd=tmp_path, status=2).stderr


def gitlab_job(text, name):
    pipeline = yaml.safe_load(text)
    job = pipeline[".tillage"] | pipeline[name]
    env = {"TILLAGE_SOURCE": pipeline["variables"]["TILLAGE_SOURCE"], **job["variables"]}
    return job["before_script"] + job["script"], env


def github_job(text, name):
    workflow = yaml.safe_load(text)
    steps = [step for step in workflow["jobs"][name]["steps"] if "run" in step]
    env = workflow["env"] | steps[-1]["env"]
    return [step["run"] for step in steps], {n: value for n, value in env.items() if "${{" not in value}


def jenkins_job(text, name):
    top, *stages = text.split("    stage(")
    (stage,) = (stage for stage in stages if stage.startswith(f"'{name.title()}'"))
    assert text.count("{") == text.count("}")
    return [top.split("'''")[1]], dict(re.findall(r"^ +([A-Z_]+) = '(.*)'$", top + stage, re.MULTILINE))


@pytest.mark.parametrize(
    ("system", "read"), [("gitlab", gitlab_job), ("github", github_job), ("jenkins", jenkins_job)]
)
def test_the_script_lines_take_a_stack_from_validate_to_destroy(tmp_path, system, read):
    write(tmp_path, {"bin/python3": PYTHON, "tmp/.keep": ""})
    (tmp_path / "bin/python3").chmod(0o755)
    machine = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "RUNNER_TEMP": str(tmp_path / "tmp")}
    with serving() as outside:
        repo = Repository(tmp_path, {"a/main.tf": ONE + outside.backend("a")}, **machine)
        text = written(repo.origin, system).read_text()
        for name, resources in (("validate", []), ("plan", []), ("apply", ["a"]), ("destroy", [])):
            lines, env = read(text, name)
            env |= {"WORKPATH": "a", "DESTROY": "true"} if name == "destroy" else {}
            repo.check_out()
            subprocess.run(
                ["sh", "-ec", "\n".join(lines)], cwd=repo.clone, env=os.environ | repo.env | env, check=True
            )
            assert outside.resources("a") == resources

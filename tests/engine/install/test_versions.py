import itertools
import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import programs
from tillage.engine.install.installed import ask
from tillage.engine.install.versions import Version, allows, lowest_allowed, parse_constraint

OPERATORS = ["", "=", "!=", ">", ">=", "<", "<=", "~>"]
numbers = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))
suffixes = st.sampled_from(["", "-alpha1", "-rc1", "-rc.2", "-rc.10"])
versions = st.builds(lambda number, suffix: Version.parse(number + suffix), numbers, suffixes)
conditions = st.builds("{} {}".format, st.sampled_from(OPERATORS), numbers)
constraints = st.lists(conditions, min_size=1, max_size=3).map(",".join)


def meets(version, constraint):
    return allows(parse_constraint(constraint), Version.parse(version))


@given(versions)
def test_a_version_survives_printing(version):
    assert Version.parse(str(version)) == version


@given(versions, versions)
def test_versions_are_totally_ordered(one, other):
    assert [one < other, one == other, other < one].count(True) == 1


def test_prereleases_come_before_their_release():
    ordered = ["1.9.8", "1.10.0-alpha1", "1.10.0-rc.2", "1.10.0-rc.10", "1.10.0", "1.10.1"]
    assert all(Version.parse(a) < Version.parse(b) for a, b in itertools.pairwise(ordered))


@given(numbers, st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
def test_the_pessimistic_operator_frees_only_the_last_number(version, a, b, c):
    assert meets(version, f"~> {a}.{b}.{c}") == meets(version, f">= {a}.{b}.{c}, < {a}.{b + 1}")
    assert meets(version, f"~> {a}.{b}") == meets(version, f">= {a}.{b}, < {a + 1}")


@given(constraints, numbers.map(Version.parse))
def test_the_lowest_allowed_version_is_what_a_search_finds(constraint, floor):
    parsed = parse_constraint(constraint)
    every = map(Version, itertools.product(range(5), repeat=3))
    found = next((version for version in every if version >= floor and allows(parsed, version)), None)
    assert lowest_allowed(parsed, floor) == found


@pytest.mark.parametrize(
    ("version", "constraint", "expected"),
    [
        ("1.9.0-rc1", ">= 1.0", False),
        ("1.9.0-rc1", "1.9.0-rc1", True),
        ("1.9.0-rc1", "!= 1.9.0", True),
        ("1.9.0-rc2", ">= 1.9.0-rc1", True),
        ("1.9.1-rc2", ">= 1.9.0-rc1", False),
        ("1.9.0", ">= 1.9.0-rc1", True),
        ("1.9.0", "~> 1.9.0-rc1", False),
    ],
)
def test_a_prerelease_needs_a_constraint_that_names_its_release(version, constraint, expected):
    assert meets(version, constraint) is expected


@pytest.mark.parametrize("engine", [programs.TOFU, programs.TERRAFORM, programs.OLD_TERRAFORM], ids=str)
def test_verdicts_agree_with_the_engine(engine, tmp_path):
    version = ask(engine).version
    _, minor, patch = Version.parse(version).numbers
    bounds = ["0", "1", "2", "0.12", "1.0", f"v{version}", f"{version}+x", f"{version}.0", f"{version}.1"]
    bounds += [f"1.{minor + step}" for step in (-1, 0, 1)]
    bounds += [f"1.{minor + a}.{patch + b}" for a in (-1, 0, 1) for b in (-1, 0, 1)]
    sound = [f"{operator} {bound}" for operator in OPERATORS for bound in bounds]
    sound += [">=1,<2", f" >= 1.0 , != {version} "]
    malformed = ["", "latest", "== 1.5", "=> 1.5", ">= 1.0 < 2", "1.x", "^1.5", "~1.5", ">= 1,", "> = 1"]

    def complaints(texts):
        blocks = (f"terraform {{ required_version = {json.dumps(text)} }}\n" for text in texts)
        (tmp_path / "main.tf").write_text("".join(blocks))
        done = subprocess.run([engine, "validate", "-no-color"], cwd=tmp_path, capture_output=True, text=True)
        return {texts[int(line) - 1] for line in re.findall(r"on main.tf line (\d+)", done.stderr)}

    assert complaints(sound) == {text for text in sound if not meets(version, text)}
    assert complaints(malformed) == set(malformed)
    for text in malformed:
        with pytest.raises(ValueError, match="not a version constraint"):
            parse_constraint(text)

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.hcl.globs import matches


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("envs/*", "envs/prod", True),
        ("envs/*", "envs/prod/iam", False),
        ("envs/*", "envs", False),
        ("envs/**", "envs", True),
        ("envs/**", "envs2/a", False),
        ("**/iam", "a/b/iam", True),
        ("./envs/pro?/", "envs/prod", True),
        ("app:*", "app:dev", True),
        ("[ab]", "a", False),
        ("[ab]", "[ab]", True),
        ("Prod", "prod", False),
        ("*", ".", False),
        ("**", ".", True),
    ],
)
def test_stars_match_within_and_across_segments(pattern, path, expected):
    assert matches(pattern, path) is expected


@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "*b", "?"]), min_size=1, max_size=5),
    st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=5),
)
def test_a_glob_means_what_its_regular_expression_means(pattern, path):
    parts = (
        "(/[^/]+)*" if p == "**" else "/" + p.replace("*", "[^/]*").replace("?", "[^/]") for p in pattern
    )
    assert matches("/".join(pattern), "/".join(path)) == bool(
        re.fullmatch("".join(parts), "/" + "/".join(path))
    )


@pytest.mark.timeout(10)
def test_many_stars_do_not_backtrack():
    assert not matches("**/a/" * 60 + "b", "a/" * 200 + "c")
    assert not matches("*a" * 60 + "b", "a" * 500)

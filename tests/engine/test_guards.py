import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.engine import guards, plan
from tillage.errors import RefusedError, TillageError


def read(*actions, **rest):
    changes = [{"address": f"a.b{n}", "change": {"actions": each}} for n, each in enumerate(actions)]
    document = {"format_version": "1.2", "resource_changes": changes, **rest}
    return plan.read(json.dumps(document).encode(), has_changes=True).changes


@given(
    st.lists(st.sampled_from(["no-op", "create", "read", "update", "delete", "forget", "new"]), max_size=3)
)
def test_only_known_harmless_actions_pass(actions):
    harmless = actions in (["no-op"], ["create"], ["read"], ["update"])
    assert bool(guards.destructive(read(actions))) != harmless


def test_a_refusal_names_the_stack_and_what_would_go():
    changes = read(["create"], *[["delete"]] * 12)
    with pytest.raises(
        RefusedError, match=r"prod/iam: .* 12 resources \(delete a.b1, .*and 2 more\).*--allow-destroy"
    ):
        guards.check("prod/iam", changes, allow_destroy=False)
    guards.check("prod/iam", changes, allow_destroy=True)


def test_a_provider_action_is_guarded_since_its_effect_is_unknown():
    assert guards.destructive(read(action_invocations=[{"address": "action.a.b"}]))


def test_a_newer_plan_format_is_refused():
    with pytest.raises(TillageError, match="newer Tillage"):
        read(format_version="2.0")

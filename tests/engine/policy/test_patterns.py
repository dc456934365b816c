import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.engine.policy.protection import protects
from tillage.engine.policy.providers import allows
from tillage.errors import UsageError

names = st.from_regex(r"[a-z][a-z0-9_-]{0,6}", fullmatch=True).filter(lambda n: n not in ("module", "data"))
keys = st.just("") | (st.integers(0, 99) | st.text()).map(lambda k: f"[{json.dumps(k, ensure_ascii=False)}]")
modules = st.lists(st.tuples(names, keys), max_size=3)


def address(calls, kind, name, key=""):
    return "".join(f"module.{call}{index}." for call, index in calls) + f"{kind}.{name}{key}"


@given(modules, names, names, keys)
def test_a_resource_is_protected_by_its_type_its_address_and_each_module_above_it(calls, kind, name, key):
    whole = address(calls, kind, name, key)
    bare = [(call, "") for call, _ in calls]
    above = [address(bare[:depth], "module", calls[depth][0]) for depth in range(len(calls))]
    for pattern in (
        kind,
        f"{kind[0]}*",
        whole,
        address(bare, kind, name),
        *above,
        *(f"{m}.*" for m in above),
    ):
        assert protects([pattern], whole), pattern


@given(modules, names, names, keys)
def test_a_near_miss_protects_nothing_whatever_the_keys_hold(calls, kind, name, key):
    misses = [f"{kind}x", address(calls, kind, f"{name}x"), address([*calls, ("m", "")], kind, name)]
    assert not protects(misses, address(calls, kind, name, key))
    assert not protects(["*"], address(calls, f"data.{kind}", name, key))


@pytest.mark.parametrize(
    ("pattern", "target", "expected"),
    [
        ("module.db", "module.db2.a.b", False),
        ("a.b", "module.m.a.b", False),
        ("a.b[1]", "a.b[10]", False),
        ("a.b[1]", 'a.b["1"]', False),
        ('a.b["x*"]', 'a.b["xy"]', False),
        ('a.b["x"]', 'a.b["\\u0078"]', True),
        ("a.b[1]", "a.b", True),
        ("a.b", "resource.a.b", True),
        ("module.*.a.b[*]", 'module.m["k"].a.b[3]', True),
        ("module.db.a.b", "module.db", True),
        ("module.db.a.b", "module.web", False),
        ("a", "module.web", True),
        ("a.b", "a . b", True),
    ],
)
def test_addresses(pattern, target, expected):
    assert protects([pattern], target) is expected


@pytest.mark.parametrize("pattern", ["", "a.", "a.b.c", "a[0]", "a.b[x]", "module", "data.a", "a, b", "a\n"])
def test_a_malformed_pattern_is_an_error_and_not_a_silent_miss(pattern):
    with pytest.raises(UsageError, match="not a pattern of resources"):
        protects([pattern], "a.b")


@given(names, names, names)
def test_a_provider_pattern_without_a_host_means_the_public_registries(host, namespace, kind):
    for pattern in (f"{namespace}/{kind}", f"{namespace.upper()}/*", "*/*"):
        assert allows([pattern], f"registry.terraform.io/{namespace}/{kind}")
        assert allows([pattern], f"registry.opentofu.org/{namespace}/{kind}")
        assert not allows([pattern], f"{host}.example/{namespace}/{kind}")
    assert allows([f"{host}.example/{namespace}/*"], f"{host}.example/{namespace}/{kind}")
    assert not allows([f"{host}.example/*/*"], f"registry.terraform.io/{namespace}/{kind}")
    assert not allows([f"{namespace}/*"], f"registry.terraform.io/{namespace}x/{kind}")

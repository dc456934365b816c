import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.hcl.reads import reads_of
from tillage.hcl.syntax import UNKNOWN, parse

texts = st.text(st.characters(codec="utf-8", exclude_characters="$%"), max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)
fragments = st.sampled_from(
    [
        *'{}[]()"=,.\n\\#?:',
        *("${", "%{if a}", "%{endif}", "<<E\n", "\nE\n", "/*", " a ", "1", "\0", "é", "locals {\n"),
        *("file(", 'join("/",', "format(", "path.module", "local.a", '"../x"', "module ", "source = "),
    ]
)


def native(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{native(key)} = {native(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(native, value)) + "]"
    if isinstance(value, str):
        return (
            '"'
            + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
            + '"'
        )
    return json.dumps(value)


def everything(body):
    return dict(body.attributes), [(b.type, b.labels, everything(b.body)) for b in body.blocks]


@given(values)
def test_literals_are_read_back_from_both_syntaxes(value):
    assert parse(f"a = {native(value)}\n".encode(), "a.tf").attributes == {"a": value}
    assert parse(json.dumps({"a": value}).encode(), "a.tf.json").attributes == {"a": value}


@given(
    st.binary(max_size=60) | st.lists(fragments, max_size=30).map(lambda parts: "".join(parts).encode()),
    st.sampled_from(["a.tf", "a.tf.json", ".terraformrc"]),
)
def test_any_bytes_can_be_read(data, name):
    assert everything(parse(data, name)) == everything(parse(data, name))
    assert all(read.pattern for read in reads_of([(name, data)]))


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (r'"  a\t\"b\" \\n $${c} %%{d} \u00e9 # e "', '  a\t"b" \\n ${c} %{d} é # e '),
        ("<<E\n  a\n\n b\nE", "  a\n\n b\n"),
        ("<<-E\n    a\n      b\n    E", "a\n  b\n"),
        ("[-1, 1.5, (2), /* c */ 1e3]", [-1, 1.5, 2, 1000]),
        ("{ a = 1, b : var.x }", {"a": 1, "b": UNKNOWN}),
        ("{ (var.key) = 1 }", UNKNOWN),
        ("{\n a = b\n (var.key) = 1\n}", UNKNOWN),
        ('"${var.x}"', UNKNOWN),
        ("<<E\n${var.x}\nE", UNKNOWN),
        ('["a"][0]', UNKNOWN),
        ("1 + 1", UNKNOWN),
        ("!true", UNKNOWN),
        ("[for a in b : a]", UNKNOWN),
    ],
)
def test_only_literals_have_values(source, value):
    body = parse(f"a = {source}\n".encode(), "a.tf")
    assert (body.attributes, body.broken) == ({"a": value}, False)


def test_blocks_keep_their_order_and_labels_with_a_bom_and_crlf():
    body = parse(b'\xef\xbb\xbfa "x y" z {\r\n  b {\r\n    c = 1\r\n  }\r\n}\r\nd {}\r\n', "a.tf")
    assert [(block.type, block.labels) for block in body.blocks] == [("a", ("x y", "z")), ("d", ())]
    assert body.blocks[0].body.blocks[0].body.attributes == {"c": 1}
    assert not body.broken


def test_json_blocks_may_repeat_as_names_or_in_arrays():
    data = b'{"//": "note", "provider": {"a": [{"alias": "x"}, {}]}, "provider": [{"b": {}}]}'
    body = parse(data, "a.tf.json")
    assert [(b.labels, b.body.attributes) for b in body.blocks] == [
        (("a",), {"alias": "x"}),
        (("a",), {}),
        (("b",), {}),
    ]
    assert body.attributes == {}


def test_cli_configuration_may_quote_names():
    data = b'provider_installation {\n  dev_overrides {\n    "acme/dns" = "/bin"\n  }\n  direct {}\n}\n'
    body = parse(data, ".terraformrc")
    overrides, direct = body.blocks[0].body.blocks
    assert (overrides.body.attributes, direct.type, body.broken) == ({"acme/dns": "/bin"}, "direct", False)
    assert parse(data, "main.tf").broken


@pytest.mark.parametrize(
    ("data", "name"), [(b"a {", "a.tf"), (b"{}", "a.tf"), (b"{", "a.json"), (b"1", "a.json")]
)
def test_a_broken_file_says_so(data, name):
    assert parse(data, name).broken


def test_deep_nesting_is_unknown_and_does_not_crash():
    depth = 50_000
    value = parse(b"a = " + b"[" * depth + b"]" * depth, "a.tf").attributes["a"]
    while isinstance(value, list):
        (value,) = value
    assert value is UNKNOWN
    assert len(parse(b"a {\n" * depth + b"}\n" * depth, "a.tf").blocks) == 1
    assert parse(b'{"a":' * depth + b"1" + b"}" * depth, "a.tf.json").blocks == ()
    assert reads_of([("a.tf", b"a = file(" + b"(" * depth + b'"x"' + b")" * depth + b")")])

import base64
import json
import random
import re
import textwrap
import time
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.secrets.masking import Masker, Stream

words = st.text("abç漢", min_size=4, max_size=7)


@given(st.lists(words, min_size=1, max_size=4), st.data())
def test_no_secret_survives_however_they_overlap(secrets, data):
    text = "".join(data.draw(st.lists(st.sampled_from(secrets) | st.text("abç漢 \n", max_size=3))))
    masked = Masker(secrets).mask(text)
    assert not any(secret in masked for secret in secrets)
    assert masked.count("\n") == text.count("\n")


def test_overlapping_secrets_leave_no_part_of_either():
    assert Masker(["abcdef", "defghi"]).mask("<abcdefghi>") == "<***>"


def test_a_secret_is_hidden_when_indented_or_quoted():
    masker = Masker(['first "line"\nsecond line'])
    assert masker.mask('    first "line"\n    second line\n') == "    ***\n    ***\n"
    assert masker.mask(r'x = "first \"line\"\nsecond line"') == 'x = "***"'


def test_trivial_values_are_left_alone():
    assert Masker(["1", "true", ""]).mask("1 is true") == "1 is true"


keys = st.text("abcXYZ019/_<>&\"$%{é漢'", min_size=12, max_size=90)
PREFIX = '\x1b[0m\x1b[1mnull_resource.a["b c"] (local-exec):\x1b[0m \x1b[0m'
FRAME = "\x1b[31m│\x1b[0m \x1b[0m"


@given(keys, st.binary(max_size=70), st.binary(max_size=9), st.sampled_from([64, 76]), st.booleans())
def test_base64_is_hidden_at_any_alignment_and_wrapping(secret, before, after, width, url_safe):
    encode = base64.urlsafe_b64encode if url_safe else base64.b64encode
    encoded = encode(before + secret.encode() + after).decode()
    lines = [encoded[at : at + width] for at in range(0, len(encoded), width)]
    masked = Masker([secret]).mask("".join(f"{PREFIX}{line}\n" for line in lines))
    assert masked.count(PREFIX) == len(lines)
    left = re.sub(r"[*\n+=-]", "", masked.replace(PREFIX, ""))
    assert len(left) <= (len(before) + len(after)) * 4 / 3 + 4


def go_json(text):
    return (
        json.dumps(text, ensure_ascii=False)
        .replace("<", r"\u003c")
        .replace(">", r"\u003e")
        .replace("&", r"\u0026")
    )


@pytest.mark.parametrize(
    "encode",
    [
        json.dumps,
        go_json,
        lambda text: go_json(go_json(go_json(text))),
        lambda text: json.dumps(text, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{"),
        quote,
        quote_plus,
    ],
)
@given(secret=keys)
def test_quoted_and_escaped_secrets_are_hidden(encode, secret):
    assert Masker([secret]).mask(encode(secret)).strip('"\\') == "***"


@given(st.lists(st.text("abcdé-", min_size=2, max_size=9).map("x{}y".format), min_size=4, max_size=30))
def test_a_secret_wrapped_in_a_diagnostic_is_hidden_and_the_frame_stays(parts):
    secret = " ".join(parts)
    lines = textwrap.wrap(f"REFUSED {secret} HERE", 30, break_on_hyphens=False)
    masked = Masker([secret]).mask("".join(f"{FRAME}{line}\n" for line in lines))
    assert masked.count(FRAME) == len(lines)
    assert masked.replace(FRAME, "").replace("***", "").split() == ["REFUSED", "HERE"]


@given(keys, st.lists(st.integers(0, 200)))
def test_a_secret_is_hidden_wherever_chunks_end(secret, cuts):
    stream, text = Stream(Masker([secret])), f"ONE {secret} TWO {secret}"
    cuts = [0, *sorted(cuts), len(text)]
    shown = "".join(stream.feed(text[cuts[n] : max(cuts[n : n + 2])]) for n in range(len(cuts) - 1))
    assert re.sub(r"\*+", "*", shown + stream.feed("", flush=True)) == "ONE * TWO *"


@given(st.lists(st.text(max_size=20)))
def test_a_stream_loses_nothing_that_is_not_secret(chunks):
    stream, chunks = Stream(Masker(["0000-secret"])), [*chunks, "0000-s"]
    assert "".join(map(stream.feed, chunks)) + stream.feed("", flush=True) == "".join(chunks)


def test_short_secrets_are_not_found_across_words():
    text = "to create a stack, ad min is\ntrator YWRt \ud800"
    assert Masker(["tocre", "admin"]).mask(text) == text
    assert Masker(["admin"]).mask("admin YWRtaW4=") == "*** ***"


def test_many_secrets_added_one_by_one_and_a_large_log_stay_quick():
    chance, masker, began = random.Random(1), Masker(), time.process_time()
    secrets = [chance.randbytes(16).hex() for _ in range(5000)]
    for secret in secrets:
        masker.add([secret])
    block = '      \x1b[32m+\x1b[0m\x1b[0m description = "an ordinary line of an ordinary plan"\n' * 90
    log = "".join(f"{block}{secret}\n" for secret in secrets)
    assert len(log) > 30e6
    assert masker.mask(log) == f"{block}***\n" * 5000
    assert time.process_time() - began < 20

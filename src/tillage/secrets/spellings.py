"""The ways in which engines, providers and scripts write a secret."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

# Hiding every "1" or "true" would ruin a log, and show where the secret is used.
SHORTEST = 4
_WORDS = frozenset({"true", "false", "null"})
_SHORTEST_IN_BASE64 = 7
# A larger value is a file. Its encodings would take seconds to index.
_LARGEST_ENCODED = 1 << 16
_SAME_WHEN_QUOTED = re.compile(r"[\w.~-]*", re.ASCII)
_GO_JSON = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_GO_NAMED = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
# What is left unescaped by Go in a query, a path segment and a password, by Python, and by JavaScript.
_URL_SAFE = ("", "$&+:=@", "$&+,;=", "/", "!'()*")
# Terraform takes these for markup, even within an error's text.
_COLOUR_NAME = re.compile(
    r"\[_?(?:light_|dark_)?(?:default|black|red|green|yellow|blue|magenta|cyan|gray|white"
    r"|bold|dim|underline|blink_slow|blink_fast|invert|hidden|reset)_?\]"
)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def spellings(secret: str) -> set[bytes]:
    """None of them has a line break: the engine indents a secret of several lines."""
    if len(core := secret.strip()) < SHORTEST or core in _WORDS:
        return set()
    texts = {line.strip() for text in (core, _COLOUR_NAME.sub("", core)) for line in text.splitlines()}
    texts.add(_json(secret))
    encoded: set[bytes] = set()
    if len(core) <= _LARGEST_ENCODED:
        if not _SAME_WHEN_QUOTED.fullmatch(core):
            texts.update(_quoted(core), _in_urls(as_bytes(core)))
        for text in {core, _json(core), _json(core).translate(_GO_JSON)}:
            encoded.update(_in_base64(as_bytes(text)))
    return encoded | {as_bytes(text) for text in texts if len(text) >= SHORTEST and text not in _WORDS}


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _quoted(text: str) -> Iterator[str]:
    plain = _json(text)
    for once in {plain, plain.translate(_GO_JSON), json.dumps(text)[1:-1], "".join(map(_go, text))}:
        for form in (once, _json(once)):
            yield form
            yield form.replace("${", "$${").replace("%{", "%%{")


def _go(char: str) -> str:
    """As `%q` writes it."""
    if char in _GO_NAMED:
        return "\\" + _GO_NAMED[char]
    if char.isprintable():
        return char
    code = ord(char)
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _in_urls(data: bytes) -> list[str]:
    return [quote_plus(data), *(quote(data, safe) for safe in _URL_SAFE)]


def _in_base64(data: bytes) -> Iterator[bytes]:
    """By itself, and at each alignment without the characters that its neighbours have a part in."""
    forms = [base64.b64encode(data)]
    for shift in range(3):
        forms.append(base64.b64encode(bytes(shift) + data)[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3])
    for form in forms:
        if len(form) >= _SHORTEST_IN_BASE64:
            yield form
            yield form.replace(b"+", b"-").replace(b"/", b"_")

"""Untrusted text as Markdown. It only ever lands in code, where no forge links, mentions or acts."""

import html
import re
from collections.abc import Iterable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Controls, other line separators, overrides of direction, and what UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# No dot, colon, slash or digit within a word: `www.a.b`, `:tada:` and `GH-1` all mean something.
_WORD = re.compile(r"""[("']*(?:[A-Za-z]+(?:['-][A-Za-z]+)*|[0-9]{1,6})[)"']*[.,;:?]?""")
_TOKEN = re.compile(r"(\(?)`([^`]+)`(\)?[.,;:?]?)(?!\S)|\S+")
_NAME = 300
_LINE = 2000


def code(text: str, longest: int = _NAME) -> str:
    text = _clean(" ".join(text.split("\n")), longest).strip() or " "
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def cell(text: str) -> str:
    # Forges disagree on what a backslash before an escaped pipe means, so there is no pipe.
    return code(text.replace("|", "¦"))


def tag(text: str) -> str:
    """Code for a line of HTML, where Markdown is not read."""
    name = _clean(text, _NAME).replace("@", "＠").replace("#", "＃")
    return f"<code>{html.escape(name, quote=False)}</code>"


def link(label: str, url: str) -> str:
    target = re.sub(r"[^A-Za-z0-9:/?&=#%._~\[\]-]", lambda found: _percent(found[0]), url)
    return f"[{label}]({target})"


def fenced(lines: Iterable[str]) -> list[str]:
    """Lines that are safe between fences of three backticks, each with its line end."""
    cleaned = (_clean(line, _LINE).rstrip() for line in lines)
    # Old GitLab can lose track of fences, and then runs any line that starts with a slash.
    return [f" {line}\n" if line.startswith(("/", "!")) else f"{line}\n" for line in cleaned]


def prose(text: str) -> str:
    """One line of a sentence: plain words and `code spans` stay, and every other word becomes code."""
    words = [_word(token) for token in _TOKEN.finditer(_clean(text.replace("\n", " "), _LINE))]
    if words and words[0][0].isdigit() and words[0][-1] in ".)":  # it would open a list
        words[0] = code(words[0])
    return " ".join(words)


def _word(token: re.Match[str]) -> str:
    if token[2]:
        return token[1] + code(token[2]) + token[3]
    if _WORD.fullmatch(token[0]):
        return token[0]
    if len(token[0]) > 1 and token[0][-1] in ".,;:":
        return code(token[0][:-1]) + token[0][-1]
    return code(token[0])


def _clean(text: str, longest: int) -> str:
    text = _COLOUR.sub("", text).replace("\r", "")
    if len(text) > longest:  # the end of an address tells it from its neighbours
        text = f"{text[: longest // 2]}…{text[-(longest // 2) :]}"
    # A zero-width space parts backticks, because GitHub caps the length of a fence or span
    # delimiter, and breaks `<!--`, because markers are looked for in the raw body.
    text = re.sub("`(?=`)", "`\u200b", _UNPRINTABLE.sub("\ufffd", text))
    return text.replace("<!--", "<\u200b!--")


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="replace"))

"""Reading a command from a comment. What is not clearly meant is explained, and never guessed at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Name = Literal["replan", "apply", "unlock", "help"]

_USAGE: dict[Name, str] = {
    "replan": "!replan [stack] [commit]",
    "apply": "!apply [stack] [--allow-destroy]",
    "unlock": "!unlock",
    "help": "!help",
}
# Four spaces or a tab would make the line a code block.
_COMMAND = re.compile(r" {0,3}[!！]([A-Za-z][\w-]*+)(.*)")
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})(.*)")
_WORD = re.compile(r"""(?:`([^`]+)`|["“„]([^"“”„]+)["”“]|['‘]([^'‘’]+)['’])(?!\S)|\S+""")
# Phones turn two hyphens into a dash.
_OPTION = re.compile(r"[-‐‑‒–—―−]+(.*)")
_FULL_HASH = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_HASH = re.compile(r"[0-9a-fA-F]{12,64}")
_OTHER_WORDS = {"held", "hell", "helm", "yelp", "kelp", "apple", "amply", "unblock"}
_LONGEST = 1000


@dataclass(frozen=True)
class Command:
    name: Name
    stack: str | None = None
    commit: str | None = None
    allow_destroy: bool = False


@dataclass(frozen=True)
class Mistake:
    message: str
    """Plain text with code spans, for `comment.reply`."""


def parse(body: str) -> Command | Mistake | None:
    lines = re.split(r"\r\n?|\n", body.removeprefix("\ufeff").replace("\xa0", " ").replace("\u3000", " "))
    remaining = (line for line in lines if line.strip())
    found = _COMMAND.match(next(remaining, ""))
    if not found:
        return None
    word, rest = found[1].lower(), found[2]
    name = _meant(word)
    if name is None:
        return None
    if name != word:
        return Mistake(f"There is no command `!{word}`. Did you mean `!{name}`?")
    if second := _another(remaining):
        return Mistake(f"Nothing was done: a comment takes one command, and `!{second}` is a second.")
    if len(rest) > _LONGEST:
        return _misuse(name, "That line is too long")
    if rest[:1].strip():
        return _misuse(name, f"Unexpected {_quoted(rest)} right after the command")
    return _arguments(name, rest)


def _arguments(name: Name, text: str) -> Command | Mistake:
    stacks, commits, allow_destroy = [], [], False
    words = _WORD.finditer(text)
    for found in words:
        word = _unquoted(found)
        if option := _OPTION.fullmatch(found[0]):
            key, equals, value = option[1].lower().partition("=")
            if name == "apply" and key == "allow-destroy" and not equals:
                allow_destroy = True
            elif name == "replan" and key == "commit":
                if not equals and (following := next(words, None)):
                    value = _unquoted(following)
                if not _HASH.fullmatch(value):
                    return _misuse(name, "`--commit` needs at least 12 hex digits of a commit")
                commits.append(value.lower())
            else:
                return _misuse(name, f"Unknown option {_quoted(word)}")
        elif name == "replan" and _FULL_HASH.fullmatch(word):
            commits.append(word.lower())
        else:
            stacks.append(word)
    if extra := stacks[1 if name in ("replan", "apply") else 0 :] + commits[1:]:
        return _misuse(name, f"Unexpected {_quoted(' '.join(extra))}")
    return Command(name, next(iter(stacks), None), next(iter(commits), None), allow_destroy)


def _another(lines: Iterator[str]) -> str | None:
    fence = ""
    for line in lines:
        if found := _FENCE.match(line):
            if not fence:
                fence = found[1]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        elif not fence and (found := _COMMAND.match(line)) and _meant(found[1].lower()):
            return found[1]
    return None


def _meant(word: str) -> Name | None:
    if word == "plan":  # the word of Atlantis
        return "replan"
    if word in _OTHER_WORDS:
        return None
    return next((name for name in _USAGE if _one_slip(word, name)), None)


def _one_slip(word: str, name: str) -> bool:
    """Whether they differ by at most one letter added, dropped or changed, or by two swapped."""
    while word and name and word[0] == name[0]:
        word, name = word[1:], name[1:]
    return name[1:] in (word, word[1:]) or name in (word[1:], word[1::-1] + word[2:])


def _unquoted(found: re.Match[str]) -> str:
    return found[found.lastindex or 0]


def _quoted(text: str) -> str:
    return "`" + text.strip()[:100].replace("`", "'") + "`"


def _misuse(name: Name, what: str) -> Mistake:
    return Mistake(f"{what}. Use `{_USAGE[name]}`.")

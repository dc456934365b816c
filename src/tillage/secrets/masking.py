"""Hides known secret values in text."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ahocorasick_rs import AhoCorasick

MASK = "***"
# Hiding every "1" or "true" would ruin a log, and show where the secret is used.
SHORTEST = 4
_WORDS = frozenset({"true", "false", "null"})


class Masker:
    """Masks whole lines. A secret of several lines is masked line by line, as the engine indents it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self._forms: set[str] = set()
        self._search: AhoCorasick | None = None
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        self.secrets.update(secrets)
        forms = {form for secret in self.secrets for form in _forms(secret)} - self._forms
        if forms:
            from ahocorasick_rs import AhoCorasick, Implementation

            self._forms |= forms
            self._search = AhoCorasick(list(self._forms), implementation=Implementation.ContiguousNFA)

    def mask(self, text: str) -> str:
        if self._search is None:
            return text
        pieces: list[str] = []
        done = 0
        matches = self._search.find_matches_as_indexes(text, overlapping=True)
        for start, end in sorted(match[1:] for match in matches):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def _forms(secret: str) -> Iterator[str]:
    quoted = json.dumps(secret, ensure_ascii=False)[1:-1]
    for form in (quoted, *(line.strip() for line in secret.splitlines())):
        if len(form) >= SHORTEST and form not in _WORDS:
            yield form


def strings_in(value: object) -> Iterator[str]:
    """Every string and number within a JSON value."""
    pending = [value]
    while pending:
        match pending.pop():
            case dict() as items:
                pending += items.values()
            case list() as items:
                pending += items
            case str() | int() | float() as leaf if not isinstance(leaf, bool):
                yield str(leaf)

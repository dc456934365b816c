"""Sees through what is put into a secret when text is wrapped, framed, coloured or quoted again."""

import re
from collections.abc import Iterable, Iterator

Span = tuple[int, int]

# A plan marks each line of a changed text with + or -, and each level of quoting adds backslashes.
_FILLERS = bytes.maketrans(b"\t\n\v\f\r\\+-", b" " * 8)
_FRAME = "│".encode()
_RESET = b"\x1b[0m"
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_PROVISIONER = re.compile(rb"^.*? \((?:local|remote)-exec\):", re.MULTILINE)


class Layout:
    """`content` is the text without any of that."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        if b"-exec):" in text:
            text = _PROVISIONER.sub(_blank, text)
        text = _COLOUR.sub(_blank, text.replace(_RESET, b" " * len(_RESET)))
        self._blanked = text.replace(_FRAME, b" " * len(_FRAME)).translate(_FILLERS)
        self.content = self._blanked.translate(None, b" ")

    def locate(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Where spans of the content, in order and apart, are in the text: one span for each line."""
        place = passed = 0
        for start, end in spans:
            first = self._skip(place, start - passed + 1) - 1
            place, passed = self._skip(first, end - start), end
            for line in self._text[first:place].split(b"\n"):
                part = self._blanked[first : first + len(line)]
                if part.strip():
                    yield first + len(part) - len(part.lstrip()), first + len(part.rstrip())
                first += len(line) + 1

    def _skip(self, place: int, count: int) -> int:
        """The place after `count` more bytes of content."""
        while count:
            place, count = place + count, self._blanked.count(b" ", place, place + count)
        return place


def _blank(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])

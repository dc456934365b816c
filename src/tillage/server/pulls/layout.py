"""Fitting text into a forge's size limit: whole lines go, fences stay closed, and the cut is named.

Sizes are in UTF-8 bytes, which is never less than any forge's idea of characters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_USEFUL = 600
"""Less room than this shows too little of a block to be worth its frame."""


def size(text: str) -> int:
    return len(text.encode())


@dataclass(frozen=True)
class Block:
    head: str
    items: Sequence[str]
    tail: str
    more: str
    """Follows the items that fit, with `{}` for how many did not."""

    @cached_property
    def whole(self) -> str:
        return self.head + "".join(self.items) + self.tail if self.items else ""

    @cached_property
    def wanted(self) -> int:
        return size(self.whole)

    def fit(self, room: int) -> str:
        if self.wanted <= room:
            return self.whole
        room -= size(self.head + self.more.format(len(self.items)) + self.tail)
        if room < 0:
            return ""
        kept = _fitting([size(item) for item in self.items], room)
        return self.head + "".join(self.items[:kept]) + self.more.format(len(self.items) - kept) + self.tail


@dataclass(frozen=True)
class Section:
    """A block for each stack, most important first, sharing the room evenly."""

    head: str
    blocks: Sequence[Block]
    more: str

    @cached_property
    def wanted(self) -> int:
        return size(self.head) + sum(block.wanted for block in self.blocks) if self.blocks else 0

    def fit(self, room: int) -> str:
        if self.wanted <= room:
            return self.head + "".join(block.whole for block in self.blocks) if self.blocks else ""
        room -= size(self.head + self.more.format(len(self.blocks)))
        if room < 0:
            return ""
        kept = _fitting([min(block.wanted, _USEFUL) for block in self.blocks], room)
        shown = [text for text in share(self.blocks[:kept], room) if text]
        missing = len(self.blocks) - len(shown)
        return self.head + "".join(shown) + (self.more.format(missing) if missing else "")


def share(parts: Sequence[Block | Section], room: int) -> list[str]:
    """Give each part an equal share, and what the small ones leave to the large."""
    texts = [""] * len(parts)
    for done, index in enumerate(sorted(range(len(parts)), key=lambda index: parts[index].wanted)):
        texts[index] = parts[index].fit(room // (len(parts) - done))
        room -= size(texts[index])
    return texts


def _fitting(sizes: Sequence[int], room: int) -> int:
    for count, needed in enumerate(sizes):
        room -= needed
        if room < 0:
            return count
    return len(sizes)

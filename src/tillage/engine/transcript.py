"""A run's log. Nothing reaches it unmasked."""

import re
from collections.abc import Callable

from tillage.secrets.masking import Masker

_PROGRESS = re.compile(
    r"^\S.*: (?:(?:Refreshing state|Reading|Preparing import|Still \w+)\.\.\.|Read complete).*\n",
    re.MULTILINE,
)
_ENDING = re.compile(r"^(?:\x1b\[[0-9;]*m|│| (?=\x1b))*(?:Error: |Outputs:$)", re.MULTILINE)
_READ_ID = re.compile(r"(: Read complete after \S+) \[.*\]")


class Transcript:
    def __init__(self, write: Callable[[str], None]) -> None:
        self.masker = Masker()
        self._write = write
        self._held: list[str] = []

    def say(self, text: str) -> None:
        if text:
            self._write(self.masker.mask(text))

    def hold(self, text: str) -> None:
        """Pass on a plan's progress, and keep its result until we know which values are secret."""
        # A data source's id may be built from a secret that no state has told us about yet.
        self.say(_READ_ID.sub(r"\1", "".join(_PROGRESS.findall(text))))
        self._held.append(_PROGRESS.sub("", text))

    def hold_ending(self, text: str) -> None:
        """Pass on an apply's progress, and keep its errors and outputs until we have read the new state."""
        cut = 0 if self._held else found.start() if (found := _ENDING.search(text)) else len(text)
        self.say(text[:cut])
        if cut < len(text):
            self._held.append(text[cut:])

    def take(self) -> str:
        held, self._held = "".join(self._held), []
        return held

"""A run's log. Nothing reaches it unmasked."""

import re
import threading
from collections.abc import Callable

from tillage.secrets.masking import Masker, Stream

_PROGRESS = re.compile(
    r"^\S.*: (?:(?:Refreshing state|Reading|Preparing import|Still \w+)\.\.\.|Read complete).*\n",
    re.MULTILINE,
)
_ENDING = re.compile(r"^(?:\x1b\[[0-9;]*m|│| (?=\x1b))*(?:Error: |Outputs:$)", re.MULTILINE)
_READ_ID = re.compile(r"(: Read complete after \S+) \[.*\]")
# The engine cuts the middle out of a long id here, and what is left of a secret cannot be recognised.
_CUT_ID = re.compile(r"(: Still \w+\.\.\. \[)\w+=.{9,39}\.\.\..{9,39}, (?=\w+ elapsed\])", re.DOTALL)


class Transcript:
    def __init__(self, write: Callable[[str], None]) -> None:
        self.masker = Masker()
        self._write = write
        self._held: list[str] = []
        self._stream = Stream(self.masker)
        self._lock = threading.RLock()

    def say(self, text: str) -> None:
        self._show(text, flush=True)

    def relay(self, text: str) -> None:
        """Pass on a chunk of a command's output. A possible start of a secret waits for `say` or `take`."""
        self._show(text, flush=False)

    def hold(self, text: str) -> None:
        """Pass on a plan's progress, and keep its result until we know which values are secret."""
        # A data source's id may be built from a secret that no state has told us about yet.
        self.say(_READ_ID.sub(r"\1", "".join(_PROGRESS.findall(text))))
        self._held.append(_PROGRESS.sub("", text))

    def hold_ending(self, text: str) -> None:
        """Pass on an apply's progress, and keep its errors and outputs until we have read the new state."""
        cut = 0 if self._held else found.start() if (found := _ENDING.search(text)) else len(text)
        self._show(text[:cut], flush=cut < len(text))
        if cut < len(text):
            self._held.append(text[cut:])

    def take(self) -> str:
        self.say("")
        held, self._held = "".join(self._held), []
        return held

    def _show(self, text: str, *, flush: bool) -> None:
        with self._lock:
            if shown := self._stream.feed(_CUT_ID.sub(r"\1", text), flush=flush):
                self._write(shown)

"""Runs one engine command to its end, and stops it on request."""

import codecs
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tillage.errors import TillageError
from tillage.sandbox.process import Process
from tillage.sandbox.site import Launch, Site

MAX_OUTPUT = 1 << 30
_KEPT = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r"^[╷╵]$|^│ ?", re.MULTILINE)
_SCRIPT_LINES = re.compile(r"\A(?:.* \((?:local|remote)-exec\):.*\n)+")


class StoppedError(TillageError):
    def __init__(self) -> None:
        super().__init__("stopped on request")


class KilledError(TillageError):
    """The engine had no chance to save its state."""


class Stop:
    """Asks the engine to stop. It saves its state on a first request, and quits at once on a second.

    An engine that has no state to save can be given `patience`: the seconds after which it is killed.
    """

    def __init__(self, patience: float | None = None) -> None:
        self._patience = patience
        self.requested = False
        self._running: set[Process] = set()
        self._lock = threading.RLock()

    def request(self) -> None:
        with self._lock:
            self.requested = True
            self._send(signal.SIGTERM)
        if self._patience is not None:
            timer = threading.Timer(self._patience, self._send, [signal.SIGKILL])
            timer.daemon = True
            timer.start()

    def ask_once(self) -> None:
        with self._lock:
            if not self.requested:
                self.request()

    def check(self) -> None:
        if self.requested:
            raise StoppedError

    @contextmanager
    def watch(self, process: Process) -> Iterator[None]:
        with self._lock:
            self._running.add(process)
            if self.requested:
                process.send(signal.SIGTERM)
        try:
            yield
        finally:
            with self._lock:
                self._running.discard(process)

    def _send(self, number: signal.Signals) -> None:
        with self._lock:
            for process in self._running:
                process.send(number)


@dataclass(frozen=True)
class Result:
    status: int
    text: str
    """The last megabyte of what it said to people."""
    data: bytes = b""

    @property
    def cause(self) -> str:
        """The engine's errors without the progress before them.

        It is masked later, so it is never cut where a secret might be: within a line or a wrapped paragraph.
        """
        text = _FRAME.sub("", without_colour(self.text))
        first = re.search(r"^Error: ", text, re.MULTILINE)
        if first:
            end = text.find("\n\n", first.start() + 8000)
            cause = text[first.start() : end if end > 0 else None]
        else:
            start = text.rfind("\n", 0, max(len(text) - 2000, 0)) + 1
            cause = _SCRIPT_LINES.sub("", text[start:]) if start else text
        return re.sub(r"\n{3,}", "\n\n", cause).strip() or f"the engine ended with status {self.status}"


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def run(site: Site, launch: Launch, stop: Stop, lines: Callable[[str], None] | None = None) -> Result:
    """Run a command that speaks to people, passing on whole lines as they come."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    kept = bytearray()
    partial = ""

    def receive(chunk: bytes) -> None:
        nonlocal partial
        kept.extend(chunk)
        del kept[:-_KEPT]
        if lines:
            text = partial + decoder.decode(chunk, final=not chunk)
            cut = text.rfind("\n") + 1 if chunk and len(text) < 16 * _KEPT else len(text)
            partial = text[cut:]
            if cut:
                lines(text[:cut])

    status = _drive(site, launch, stop, receive)
    if len(kept) == _KEPT:  # Part of a line may hold part of a secret, which masking would miss.
        del kept[: kept.find(b"\n") + 1 or None]
    return Result(status, kept.decode(errors="replace"))


def capture(site: Site, launch: Launch, stop: Stop) -> Result:
    """Run a command whose standard output is data."""
    data = bytearray()
    with tempfile.TemporaryFile() as errors:
        status = _drive(site, replace(launch, stderr=errors), stop, data.extend)
        errors.seek(0)
        if len(said := errors.read(_KEPT)) == _KEPT:
            said = said[: said.rfind(b"\n") + 1]
        return Result(status, said.decode(errors="replace"), bytes(data))


def _drive(site: Site, launch: Launch, stop: Stop, receive: Callable[[bytes], None]) -> int:
    stop.check()
    process = site.start(launch)
    with stop.watch(process):
        try:
            size = 0
            while chunk := os.read(process.output.fileno(), 1 << 18):
                if (size := size + len(chunk)) > MAX_OUTPUT:
                    raise TillageError(f"the engine's {launch.argv[1]} printed more than the limit of 1 GiB")
                receive(chunk)
            receive(b"")
        except BaseException:
            # Whatever went wrong on our side, the engine gets the time to save its state.
            if not stop.requested:
                process.send(signal.SIGTERM)
            while process.output.read(1 << 18):
                pass
            raise
        finally:
            status = process.wait()
    return status

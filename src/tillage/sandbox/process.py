"""Child processes that never outlive Tillage, even when it is killed outright."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO


class Lifeline:
    """Runs a shell script if this process dies before `release`.

    A pipe tells the shell of the death. Linux's parent-death signal would fire when the starting
    *thread* ends, and macOS has none.
    """

    def __init__(self, script: str, *args: str, drain: IO[bytes] | None = None, hold: Sequence[int] = ()):
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _ || {{ {script}; }}", "tillage-lifeline", *args],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=drain or subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            cwd="/",
            pass_fds=hold,
            start_new_session=True,
        )

    def release(self, *, run: bool = False) -> None:
        self._shell.communicate(b"" if run else b"\n")


class Process:
    """A child whose standard output is a pipe to us.

    If Tillage dies, the child gets `farewell`, and its output is still read: a Go program dies on
    writing to a closed pipe, and an engine needs time to save its state. The descriptors in `hold`
    stay open until it has finished, so a lock on one of them tells a successor when that is.
    """

    def __init__(
        self, child: subprocess.Popen[bytes], pid: int, farewell: signal.Signals, hold: Sequence[int]
    ) -> None:
        assert child.stdout
        self.output = child.stdout
        self._child = child
        self._pid = pid
        self._lifeline: Lifeline | None = Lifeline(
            'kill -s "$1" "$2"; exec cat <&2',
            farewell.name.removeprefix("SIG"),
            str(pid),
            drain=child.stdout,
            hold=hold,
        )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def send(self, number: signal.Signals) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def wait(self) -> int:
        status = self._child.wait()
        if self._lifeline:
            self._lifeline.release()
            self._lifeline = None
        self.output.close()
        return status

"""Keeps the server's state in step with the file that an apply in a named workspace writes."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tillage.api.jobs import Job
from tillage.client.jobs import JobsClient
from tillage.engine.workdir import Workdir
from tillage.errors import TillageError
from tillage.runner.contact import patiently

_SAVE_SECONDS = 5


class StateCopy:
    def __init__(self, client: JobsClient, job: Job, workdir: Workdir, path: Path) -> None:
        self._client = client
        self._job = job
        self._workdir = workdir
        self._path = path
        self._saved = b""
        self._lock = {
            "ID": str(uuid.uuid4()),
            "Operation": "OperationTypeApply",
            "Info": "",
            "Who": f"run {job.run_id}",
            "Version": workdir.engine.version,
            "Created": datetime.now(UTC).isoformat(),
            "Path": "",
        }

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the server's state for the block. The file remains only if it could not be saved."""
        client, job, done = self._client, self._job, threading.Event()
        patiently(lambda: client.lock_state(job, self._lock))
        saver = threading.Thread(target=self._keep_saving, args=[done])
        saver.start()
        try:
            self._saved = patiently(lambda: client.read_state(job))
            self._workdir.writer.write(self._path, self._saved)
            yield
        finally:
            done.set()
            saver.join()
            if not patiently(self._save):
                raise TillageError("the engine left a state that is not complete")
            self._workdir.writer.remove(self._path)
            patiently(lambda: client.unlock_state(job, self._lock))

    def _keep_saving(self, done: threading.Event) -> None:
        while not done.wait(_SAVE_SECONDS):
            with suppress(TillageError):
                self._save()

    def _save(self) -> bool:
        state = self._workdir.read(self._path)
        if state and state != self._saved:
            try:
                msgspec.json.decode(state, type=msgspec.Raw)
            except msgspec.DecodeError:
                return False  # the engine rewrites the file in place
            self._client.write_state(self._job, self._lock, state)
            self._saved = state
        return True

"""A run's log: numbered parts in the blob store, appended by its jobs and read while they run."""

from tillage.api.runs import Log
from tillage.server.db import blobs
from tillage.server.db.database import Tx
from tillage.server.runs.records import Lease, Run, run_topic

MAX_JOB_BYTES = 32 << 20
_PARTS_A_PAGE = 200
_CHARACTERS_A_PAGE = 1 << 20


def append(tx: Tx, run: Run, lease: Lease, seq: int, text: bytes) -> None:
    if seq < lease.log_seq or lease.log_size > MAX_JOB_BYTES:
        return
    room = MAX_JOB_BYTES - lease.log_size
    kept = text[:room].decode(errors="replace")
    if len(text) > room:
        kept += f"\n[the log is cut off here, at {MAX_JOB_BYTES >> 20} MiB]\n"
    blobs.put_text(tx, run.blob(f"log/{run.log_parts}"), kept)
    tx.change(run, log_parts=run.log_parts + 1)
    tx.change(lease, log_seq=seq + 1, log_size=lease.log_size + len(text))
    tx.news.add(run_topic(run.id))


def read(tx: Tx, run: Run, cursor: int) -> Log:
    text, end = "", min(run.log_parts, cursor + _PARTS_A_PAGE)
    while cursor < end and len(text) < _CHARACTERS_A_PAGE:
        text += blobs.require(tx, run.blob(f"log/{cursor}")).read(tx).decode()
        cursor += 1
    return Log(text=text, next=cursor, more=cursor < run.log_parts, status=run.status)

"""The backup file: a signature, frames, and the SHA-256 of both, which a cut or damaged file fails.

A frame is a length and that much compressed MessagePack. The first is the `Header`, and the others
are `Rows`. Later releases read today's files, so fields may only be added, with defaults.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec
import zstandard

from tillage.errors import TillageError

_SIGNATURE = b"Tillage backup 1\n"
_LENGTH_BYTES = 4
_DIGEST_BYTES = 32


class Header(msgspec.Struct, frozen=True):
    revision: str
    """Of the schema."""
    taken_at: float
    keys: list[str]
    """The fingerprints of the master keys that it needs."""
    last_ids: dict[str, int]


class Rows(msgspec.Struct, frozen=True):
    table: str
    columns: list[str]
    values: list[tuple[Any, ...]]


def encode(frames: Iterable[Header | Rows]) -> Iterator[bytes]:
    digest = hashlib.sha256(_SIGNATURE)
    yield _SIGNATURE
    for frame in frames:
        packed = zstandard.compress(msgspec.msgpack.encode(frame), 1)
        piece = len(packed).to_bytes(_LENGTH_BYTES) + packed
        digest.update(piece)
        yield piece
    yield digest.digest()


def decode(file: IO[bytes], name: str) -> tuple[Header, Iterator[Rows]]:
    """Checks the whole file before it returns anything of it."""
    end = file.seek(0, os.SEEK_END) - _DIGEST_BYTES
    file.seek(0)
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise TillageError(f"{name} is not a backup that this version of Tillage can read")
    digest = hashlib.sha256(_SIGNATURE)
    while piece := file.read(max(0, min(1 << 20, end - file.tell()))):
        digest.update(piece)
    if file.read() != digest.digest():
        raise TillageError(f"{name} is damaged or cut short: it does not match its checksum")
    frames = _frames(file, end)
    header = msgspec.msgpack.decode(next(frames), type=Header)
    return header, (msgspec.msgpack.decode(frame, type=Rows) for frame in frames)


def _frames(file: IO[bytes], end: int) -> Iterator[bytes]:
    file.seek(len(_SIGNATURE))
    while file.tell() < end:
        yield zstandard.decompress(file.read(int.from_bytes(file.read(_LENGTH_BYTES))))

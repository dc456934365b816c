"""A state in a file, as a shell or an editor saved it."""

import json
from typing import BinaryIO

from tillage.client.sources.offer import Offer, Version


def offer(stack: str, file: BinaryIO) -> Offer:
    return Offer(stack, Version(lambda: _as_engines_write(file.read())))


def _as_engines_write(saved: bytes) -> bytes:
    try:
        return saved.decode(json.detect_encoding(saved)).replace("\r\n", "\n").encode()
    except UnicodeError:
        return saved  # not text; `recognition` says what it is

"""Writes one version of a state as its difference from another.

Each megabyte is compressed with the base's nearby megabytes as its dictionary. That bounds the
memory, and finds whatever has moved by less than a megabyte.
"""

import io

import msgspec
import zstandard

_STEP = 1 << 20
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(5, window_log=22, hash_log=20, chain_log=20)


def encode(state: bytes, base: bytes) -> bytes | None:
    """None unless it is proven to give the state back, as it will be the only copy."""
    frames = []
    for start in range(0, len(state), _STEP):
        part, around = state[start : start + _STEP], _around(base, start)
        frames.append(
            zstandard.ZstdCompressor(dict_data=around, compression_params=_PARAMETERS).compress(part)
        )
        if _expand(frames[-1], base, start) != part:
            return None
    return msgspec.msgpack.encode(frames)


def decode(delta: bytes, base: bytes) -> bytes:
    state = io.BytesIO()  # takes half the memory of a join
    for number, frame in enumerate(msgspec.msgpack.decode(delta, type=list[bytes])):
        state.write(_expand(frame, base, number * _STEP))
    return state.getvalue()


def _expand(frame: bytes, base: bytes, start: int) -> bytes:
    return zstandard.ZstdDecompressor(dict_data=_around(base, start)).decompress(frame)


def _around(base: bytes, start: int) -> zstandard.ZstdCompressionDict:
    window = base[max(0, start - _STEP) : start + 2 * _STEP]
    return zstandard.ZstdCompressionDict(window, dict_type=zstandard.DICT_TYPE_RAWCONTENT)

"""Writes one version of a state as its difference from another.

Each megabyte is compressed with the base's nearby megabytes as its dictionary. That bounds the
memory, and finds whatever has moved by less than a megabyte.
"""

import msgspec
import zstandard

_STEP = 1 << 20
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(5, window_log=22, hash_log=20, chain_log=20)


def encode(state: bytes, base: bytes) -> bytes:
    frames = []
    for start in range(0, len(state), _STEP):
        compressor = zstandard.ZstdCompressor(dict_data=_around(base, start), compression_params=_PARAMETERS)
        frames.append(compressor.compress(state[start : start + _STEP]))
    return msgspec.msgpack.encode(frames)


def decode(delta: bytes, base: bytes) -> bytes:
    return b"".join(
        zstandard.ZstdDecompressor(dict_data=_around(base, number * _STEP)).decompress(frame)
        for number, frame in enumerate(msgspec.msgpack.decode(delta, type=list[bytes]))
    )


def _around(base: bytes, start: int) -> zstandard.ZstdCompressionDict:
    window = base[max(0, start - _STEP) : start + 2 * _STEP]
    return zstandard.ZstdCompressionDict(window, dict_type=zstandard.DICT_TYPE_RAWCONTENT)

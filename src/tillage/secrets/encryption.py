"""Envelope encryption: each value has a data key of its own, which the master key wraps.

Changing the master key therefore means wrapping small keys again, never rewriting the data.
"""

import base64
import functools
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tillage.errors import UsageError

_KEY_BYTES = 32
_NONCE_BYTES = 12


class DecryptionError(Exception):
    """The key is wrong, or the data was changed or belongs somewhere else."""


class Key:
    """An AES-256-GCM key. A `context` is authenticated, and ties a ciphertext to its place."""

    def __init__(self, material: bytes) -> None:
        self._material = material
        self._cipher = AESGCM(material)

    @classmethod
    def generate(cls) -> "Key":
        return cls(os.urandom(_KEY_BYTES))

    @classmethod
    def parse(cls, text: str, origin: str) -> "Key":
        try:
            material = base64.b64decode(text.strip(), altchars=b"-_", validate=True)
        except ValueError:
            material = b""
        if len(material) != _KEY_BYTES:
            raise UsageError(f"{origin} must be 32 bytes in base64, as `openssl rand -base64 32` prints")
        return cls(material)

    def export(self) -> str:
        return base64.b64encode(self._material).decode()

    @functools.cached_property
    def fingerprint(self) -> str:
        """Names the key without revealing it."""
        return hmac.new(self._material, b"tillage key fingerprint", "sha256").hexdigest()[:16]

    def encrypt(self, plain: bytes, context: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, context.encode())

    def decrypt(self, sealed: bytes, context: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context.encode())
        except (InvalidTag, ValueError):
            raise DecryptionError(f"cannot decrypt {context}: wrong key or damaged data") from None

    def wrap(self, key: "Key", context: str) -> bytes:
        return self.encrypt(key._material, context)

    def unwrap(self, wrapped: bytes, context: str) -> "Key":
        return Key(self.decrypt(wrapped, context))

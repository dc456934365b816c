"""Where the master keys come from: TILLAGE_KEY, or else a file with one key a line, newest first."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tillage.errors import TillageError
from tillage.secrets import files
from tillage.secrets.encryption import Key, Keyring


@dataclass(frozen=True)
class KeySource:
    given: str | None = field(repr=False)
    file: Path

    def load(self, needed: Iterable[str], user: str) -> Keyring:
        """The keys, which must include those that `user` needs. Makes the first if none is needed."""
        keys = self._read()
        lacking = ", ".join(sorted(set(needed) - set(keys.fingerprints if keys else ())))
        if keys is None and lacking:
            raise TillageError(
                f"{user} is encrypted and its key is missing (fingerprint {lacking}): "
                f"set TILLAGE_KEY or restore {self.file}"
            )
        if keys is None:
            return self.generate(Keyring())
        if lacking:
            raise TillageError(
                f"{self.file if self.given is None else 'TILLAGE_KEY'} is not the key that {user} was "
                f"encrypted with: it lacks the key with the fingerprint {lacking}, "
                f"and holds {', '.join(keys.fingerprints)}"
            )
        return keys

    def generate(self, in_use: Keyring) -> Keyring:
        """Put a new key first in the file, and drop none. It is on disk before it encrypts anything."""
        keys = self._read() or Keyring()
        keys.adopt(in_use)
        keys.adopt(Keyring(Key.generate()))
        try:
            files.save(self.file, keys.export().encode())
        except OSError as error:
            raise TillageError(f"cannot save a new key in {self.file}: {error.strerror}") from None
        return keys

    def _read(self) -> Keyring | None:
        if self.given is not None:
            return Keyring.parse(self.given, "each key in TILLAGE_KEY")
        try:
            return Keyring.parse(self.file.read_text(errors="replace"), f"each key in {self.file}")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise TillageError(f"cannot read the key file {self.file}: {error.strerror}") from None

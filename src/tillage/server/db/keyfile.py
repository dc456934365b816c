"""Where the master keys come from: TILLAGE_KEY, or else a file with one key a line, newest first.

With a Transit key, each is kept encrypted by Vault, and is in the clear only in our memory.
"""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tillage.errors import TillageError, UsageError
from tillage.secrets import files
from tillage.secrets.encryption import Key, Keyring
from tillage.secrets.vault.transit import Transit


@dataclass(frozen=True)
class KeySource:
    given: str | None = field(repr=False)
    file: Path
    transit: Transit | None = None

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
        if self.transit and self.given is None and not all(map(_is_sealed, self._text().split())):
            self._save(keys)
        return keys

    def generate(self, in_use: Keyring) -> Keyring:
        """Put a new key first in the file, and drop none. It is on disk before it encrypts anything."""
        keys = self._read() or Keyring()
        keys.adopt(in_use)
        keys.adopt(Keyring(Key.generate()))
        self._save(keys)
        return keys

    def _save(self, keys: Keyring) -> None:
        lines = keys.export().split()
        if transit := self.transit:
            lines = [transit.encrypt(base64.b64decode(line)) for line in lines]
            # A token that may encrypt but not decrypt must not cost us the only copy of a key.
            if self._parse(" ".join(lines)).fingerprints != keys.fingerprints:
                raise TillageError("Vault does not give back the key that it has just encrypted")
        try:
            files.save(self.file, "".join(f"{line}\n" for line in lines).encode())
        except OSError as error:
            raise TillageError(f"cannot save a new key in {self.file}: {error.strerror}") from None

    def _read(self) -> Keyring | None:
        return self._parse(self._text()) if self.given is not None or self.file.exists() else None

    def _text(self) -> str:
        try:
            return self.file.read_text(errors="replace") if self.given is None else self.given
        except OSError as error:
            raise TillageError(f"cannot read the key file {self.file}: {error.strerror}") from None

    def _parse(self, text: str) -> Keyring:
        origin = self.file if self.given is None else "TILLAGE_KEY"
        entries = text.replace(",", " ").split()
        for place, entry in enumerate(entries):
            if _is_sealed(entry):
                if self.transit is None:
                    raise UsageError(
                        f"{origin} holds a key that Vault has encrypted; set TILLAGE_TRANSIT_KEY"
                    )
                entries[place] = base64.b64encode(self.transit.decrypt(entry)).decode()
        return Keyring.parse(" ".join(entries), f"each key in {origin}")


def _is_sealed(entry: str) -> bool:
    return entry.startswith("vault:")

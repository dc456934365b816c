"""Tells a state from the things that people mistake for one."""

import msgspec

from tillage.errors import TillageError

_PULL = "save the state with `tofu state pull` or `terraform state pull`"


def serial_of(state: bytes) -> int:
    """Raises an error that says what this is instead, without quoting it."""
    if not state or state.isspace():
        raise TillageError("it is empty, which is not a state")
    if state.startswith(b"PK\x03\x04"):
        raise TillageError(f"it is a saved plan or another zip archive, not a state; {_PULL}")
    try:
        fields = msgspec.json.decode(state, type=dict[str, msgspec.Raw])
        if "format_version" in fields:
            raise TillageError(f"it is the output of `show -json`, not a state; {_PULL}")
        if "backend" in fields:
            raise TillageError(f"it holds the backend settings of a .terraform folder, not a state; {_PULL}")
        if "serial" not in fields or not fields.keys() & {"version", "encrypted_data"}:
            raise TillageError(f"it is JSON, but lacks a state's `version` or `serial`; {_PULL}")
        return msgspec.json.decode(fields["serial"], type=int)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TillageError(f"it is not a state: {error}") from None

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tillage.errors import UsageError
from tillage.secrets.encryption import DecryptionError, Key


@given(st.binary(), st.text())
def test_a_value_opens_with_its_key_in_its_context_only(plain, context):
    key = Key.generate()
    sealed = key.encrypt(plain, context)
    assert Key.parse(key.export(), "the key").decrypt(sealed, context) == plain
    assert key.encrypt(plain, context) != sealed
    flipped = sealed[:-1] + bytes([sealed[-1] ^ 1])
    for other, data, place in [
        (Key.generate(), sealed, context),
        (key, sealed, context + "x"),
        (key, flipped, context),
        (key, sealed[:3], context),
    ]:
        with pytest.raises(DecryptionError):
            other.decrypt(data, place)


def test_a_new_master_key_takes_over_without_rewriting_the_data():
    old, new, data_key = Key.generate(), Key.generate(), Key.generate()
    sealed = data_key.encrypt(b"state", "chunk")
    rewrapped = new.wrap(old.unwrap(old.wrap(data_key, "row"), "row"), "row")
    assert new.unwrap(rewrapped, "row").decrypt(sealed, "chunk") == b"state"
    assert old.fingerprint != new.fingerprint


@pytest.mark.parametrize("text", ["", "c2hvcnQ=", "not base64!", "é"])
def test_a_malformed_key_is_refused_by_its_origin(text):
    with pytest.raises(UsageError, match="TILLAGE_KEY must be 32 bytes"):
        Key.parse(text, "TILLAGE_KEY")

from hypothesis import given
from hypothesis import strategies as st

from tillage.secrets.masking import Masker

words = st.text("abç漢", min_size=4, max_size=7)


@given(st.lists(words, min_size=1, max_size=4), st.data())
def test_no_secret_survives_however_they_overlap(secrets, data):
    text = "".join(data.draw(st.lists(st.sampled_from(secrets) | st.text("abç漢 \n", max_size=3))))
    masked = Masker(secrets).mask(text)
    assert not any(secret in masked for secret in secrets)
    assert masked.count("\n") == text.count("\n")


def test_overlapping_secrets_leave_no_part_of_either():
    assert Masker(["abcdef", "defghi"]).mask("<abcdefghi>") == "<***>"


def test_a_secret_is_hidden_when_indented_or_quoted():
    masker = Masker(['first "line"\nsecond line'])
    assert masker.mask('    first "line"\n    second line\n') == "    ***\n    ***\n"
    assert masker.mask(r'x = "first \"line\"\nsecond line"') == 'x = "***"'


def test_trivial_values_are_left_alone():
    assert Masker(["1", "true", ""]).mask("1 is true") == "1 is true"

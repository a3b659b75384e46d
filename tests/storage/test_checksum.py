import google_crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from draftdock.storage import checksum


def test_the_standard_check_value():
    assert checksum.crc32c(b"123456789") == "e3069283"


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(), st.binary(), st.integers(0, 3000))
def test_pieces_combine_to_the_whole(first, second, repeats):
    second *= repeats
    pieces = google_crc32c.value(first), google_crc32c.value(second)
    assert checksum.combine(*pieces, len(second)) == google_crc32c.value(first + second)

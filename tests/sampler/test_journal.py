import io
import struct
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kempnerpulse import KpulseError
from kempnerpulse.sampler import journal
from kempnerpulse.sampler.journal import HOST, Journal, JournalReader

ROWS, FRAME_BYTES = 20, 14 + 8
READ_BYTES = st.integers(1, 2 * ROWS * FRAME_BYTES)


def written(rows=ROWS, width=1):
    with tempfile.TemporaryDirectory() as scratch:
        writer = Journal(f"{scratch}/j", print)
        for row in range(rows):
            writer.row(HOST, [row] * width)
        writer.close()
        return Path(scratch, "j").read_bytes()


def read(data, read_bytes=journal._READ_BYTES):
    reader = JournalReader(io.BytesIO(data))
    with mock.patch.object(journal, "_READ_BYTES", read_bytes):
        rows = [struct.unpack_from("<d", payload)[0] for _, payload in reader]
    return rows, reader.damaged_bytes


@given(st.integers(0, ROWS * FRAME_BYTES), READ_BYTES)
def test_a_torn_tail_was_never_written(length, read_bytes):
    assert read(written()[:length], read_bytes) == (list(range(length // FRAME_BYTES)), 0)


@given(st.integers(0, (ROWS - 1) * FRAME_BYTES - 1), st.integers(1, 255), READ_BYTES)
def test_damage_loses_only_its_frame(position, flip, read_bytes):
    data = bytearray(written())
    data[position] ^= flip
    others = [row for row in range(ROWS) if row != position // FRAME_BYTES]
    assert read(data, read_bytes) == (others, FRAME_BYTES)


def test_a_journal_longer_than_the_buffer():
    assert read(written(4000, 400)) == (list(range(4000)), 0)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(journal, "VERSION", journal.VERSION + 1)
        data = written()
    with pytest.raises(KpulseError, match="newer kpulse"):
        read(data)

"""The rows of `bisect.db`, as every release has written them."""

import sqlite3
from contextlib import closing

import pytest

from noslip.store.bisect_journal import BisectJournal

ROW = '{"case":"","repeat":0,"outcome":"scored","output":%s,"scores":{"ok":{"value":1.0}}}'


@pytest.mark.parametrize(
    ("output", "shown", "same_code"),
    [('{"metadata":{"shown":["trace"],"same":"Why."}}', ("trace",), "Why."), ("{}", None, "")],
)
def test_a_stored_row_is_read_and_written_alike(tmp_path, output, shown, same_code):
    row = (ROW % output).encode()
    with (
        closing(BisectJournal(tmp_path)) as journal,
        closing(sqlite3.connect(tmp_path / ".noslip" / "bisect.db", isolation_level=None)) as db,
    ):
        journal.begin("ends", "ruler", 0)
        db.execute("INSERT INTO samples VALUES (1, 'old', 3, 0, ?)", [row])
        sample = journal.samples("old")[3, 0]
        assert (sample.shown, sample.same_code, sample.scores["ok"].value) == (shown, same_code, 1)
        if shown:
            journal.add("new", (3, 0), sample)
            assert db.execute("SELECT DISTINCT sample FROM samples").fetchall() == [(row,)]

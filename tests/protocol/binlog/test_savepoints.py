import tempfile
import tracemalloc
from contextlib import closing

from tailrace.protocol.binlog.transactions import buffer
from tests.support.errors import raises


def test_savepoints_of_distinct_names_take_no_more_memory_and_are_all_found(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(buffer, "SAVEPOINTS_PER_PAGE", 100)
    with closing(tempfile.TemporaryFile()) as file:
        stack = buffer.Savepoints(lambda: file)
        tracemalloc.start()
        try:
            for n in range(20_000):
                stack.add(f"S{n}", 2 * n, n)
            assert tracemalloc.get_traced_memory()[0] < 200_000
        finally:
            tracemalloc.stop()
        stack.add("S7", 1, 1)
        assert stack.roll_back_to("S7") == (1, 1)
        for n in (19_999, 12_345, 12_345, 9000, 100, 99, 0):
            assert stack.roll_back_to(f"S{n}") == (2 * n, n)
            for later in range(250):
                stack.add(f"T{later}", 0, 0)
        with raises("binlog.missing_savepoint"):
            stack.roll_back_to("S1")

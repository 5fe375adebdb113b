"""`snapshot.markers=true`, from the reader to a file. A consumer that waits for `last` must get it, and not early."""

import pytest

from tests.actors.readers.folding import fill, writing

MARKED = "file:out.jsonl?format=debezium&snapshot.markers=true"


def reads_in(tailrace, name="out.jsonl"):
    return [
        (each["source"]["table"], each["source"]["snapshot"]) for each in tailrace.events(name) if each["op"] == "r"
    ]


def assert_marked(reads):
    """Each marker is where the order of the rows says that it should be."""
    tables = [table for table, _ in reads]
    expected = ["true"] * len(reads)
    for table in set(tables):
        expected[tables.index(table)] = "first_in_data_collection"
        expected[-1 - tables[::-1].index(table)] = "last_in_data_collection"
    expected[0], expected[-1] = "first", "last"
    assert [marker for _, marker in reads] == expected


def table(db, name, rows, key="PRIMARY KEY", pad=""):
    db.sql(f"CREATE TABLE {name} (id INT {key}, v INT, pad LONGTEXT)")
    if rows:
        fill(db, name, ((n, 0, pad) for n in range(rows)))


def test_the_first_and_last_rows_are_marked_though_chunks_or_the_last_tables_are_empty(db, tailrace):
    table(db, "a_one", 1)
    table(db, "b_whole_chunk", 1000)
    table(db, "c_keyless", 3, key="", pad="x" * 700_000)
    table(db, "d_over_the_limit", 1, pad="x" * 5_000_000)
    for number in range(12):
        table(db, f"z{number}", 0, key="PRIMARY KEY" * (number % 2))
    run = "run", db.url, "--to", MARKED, "--to", "file:plain.jsonl?format=debezium", "--until-end"
    tailrace(*run)
    first = reads_in(tailrace)
    assert len(first) == 1005
    assert_marked(first)
    assert reads_in(tailrace, "plain.jsonl") == [(name, "true") for name, _ in first]
    assert {each["source"]["row"] for name in ("out", "plain") for each in tailrace.events(f"{name}.jsonl")} == {0}

    tailrace("snapshot", "b_*", "z*")
    tailrace(*run)
    second = reads_in(tailrace)[len(first) :]
    assert len(second) == 1000
    assert_marked(second)


@pytest.mark.slow
def test_each_marker_comes_once_through_a_kill_a_filter_and_writes(db, tailrace):
    table(db, "a", 1500)
    table(db, "b", 500)
    table(db, "z", 0)
    tailrace.write("odd.py", FILTER)
    run = db.url, "--to", MARKED, "--handler", "odd:Odd"
    with writing(db, lambda n: f"UPDATE {'ab'[n % 2]} SET v = {n} WHERE id = {(1499, 499)[n % 2]}"):
        cluster = tailrace.start(*run, "--snapshot-rate", 500)
        cluster.wait_for(lambda: len(reads_in(tailrace)) > 100)
        cluster.kill()
        assert "last" not in dict(map(reversed, reads_in(tailrace)))
        tailrace("run", *run, "--until-end")
    reads = reads_in(tailrace)
    assert 998 <= len(reads) <= 1000
    assert_marked(reads)


FILTER = """
import tailrace

class Odd(tailrace.Handler):
    def before(self, events):
        return [each for each in events if not isinstance(each, tailrace.Row) or each.after["id"] % 2]
"""

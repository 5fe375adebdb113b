"""This consumer keeps a full-text index of `products (id, name, description)` in `search.db`.

tailrace run mysql://user:password@host/shop --consumer search &
python search_index.py
sqlite3 search.db "SELECT rowid, name FROM products('kettle')"

A batch may be delivered twice, which is safe because applying it is idempotent.
The source needs binlog_row_image=FULL, which is the default.
"""

import sqlite3
from contextlib import closing

from tailrace import Ddl, Event, Row, connect


def apply(index: sqlite3.Connection, event: Event) -> None:
    """Update the index for one event."""
    if isinstance(event, Row) and event.table == "products":
        if event.before:
            index.execute("DELETE FROM products WHERE rowid = :id", event.before)
        if event.after:
            index.execute(
                "REPLACE INTO products (rowid, name, description) VALUES (:id, :name, :description)", event.after
            )
    elif isinstance(event, Ddl) and event.table == "products":
        is_dropped = event.outcome and not event.outcome.exists
        if event.op == "truncate" or is_dropped:
            index.execute("DELETE FROM products")


def main() -> None:
    """Apply each batch in one SQLite transaction, and acknowledge it after the commit."""
    with closing(sqlite3.connect("search.db")) as index, connect(name="search") as consumer:
        index.execute("CREATE VIRTUAL TABLE IF NOT EXISTS products USING fts5(name, description)")
        for batch in consumer:
            with index:
                for event in batch:
                    apply(index, event)
            batch.ack()


if __name__ == "__main__":
    main()

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.redis import Redis

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def products(db, tailrace):
    tailrace.env["PYTHONPATH"] = str(EXAMPLES)
    ((file, offset, *_),) = db.sql("SHOW BINARY LOG STATUS")
    db.sql(
        "CREATE TABLE products (id INT PRIMARY KEY, name TEXT, description TEXT)",
        "INSERT INTO products VALUES (1, 'kettle', 'steel'), (2, 'pan', 'steel'), (3, 'pot', 'steel')",
        "UPDATE products SET id = 4, description = 'copper' WHERE id = 1",
        "DELETE FROM products WHERE id = 2",
    )
    return db.url, "--from", f"{file}:{offset}"


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.slow
def test_the_cache_loses_the_entries_of_changed_rows_and_no_others(products, db, tailrace):
    command = ("run", *products, "--until-end", "--to", "invalidate_cache:Invalidate")
    with Redis() as redis:
        tailrace(*command, env={"REDIS_URL": redis.url})
        redis.client.mset({f"cache:products:{number}": "x" for number in (3, 4, 5)})
        db.sql("UPDATE products SET id = 5 WHERE id = 4")
        tailrace(*command, env={"REDIS_URL": redis.url})
        assert redis.client.keys() == ["cache:products:3"]


def test_the_search_index_follows_the_table(products, tailrace):
    cluster = tailrace.start(*products, "--consumer", "search", "--until-end")
    subprocess.run([sys.executable, EXAMPLES / "search_index.py"], cwd=tailrace.folder, check=True, timeout=60)
    assert cluster.wait().returncode == 0
    assert query(tailrace.folder / "search.db", "SELECT rowid FROM products('steel')") == [(3,)]
    assert query(tailrace.folder / "search.db", "SELECT rowid, name FROM products('copper')") == [(4, "kettle")]


@pytest.mark.slow
def test_the_audit_trail_says_what_changed(products, tailrace):
    tailrace("run", *products, "--until-end", "--handler", "audit_trail:AuditTrail", "--to", "sqlite:///audit.db")
    trail = query(tailrace.folder / "audit.db", "SELECT op, detail FROM trail ORDER BY at")
    assert [op for op, _ in trail] == ["ddl", "insert", "insert", "insert", "update", "delete"]
    changes = {"id": {"old": 1, "new": 4}, "description": {"old": "steel", "new": "copper"}}
    assert json.loads(trail[4][1]) == {"key": {"id": 4}, "changes": changes}

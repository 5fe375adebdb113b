import re
import shlex
from contextlib import closing

import pytest

from tests.support import servers


@pytest.mark.parametrize(("flavour", "full"), [("mysql57", False), ("mysql84", True), ("mariadb", False)])
def test_the_command_in_a_halt_gives_up_one_transaction_and_keeps_the_file(tailrace, flavour, full):
    with servers.own(flavour, full=full) as server, closing(server.database()) as db:
        db.sql("CREATE TABLE t (id INT)")
        run = "run", db.url, "--snapshot", "never", "--until-end", "--to", "out.jsonl", "--state", "my state"
        tailrace(*run)
        db.sql("INSERT INTO t VALUES (1)", "SET binlog_format = STATEMENT", "INSERT INTO t VALUES (2)")
        db.sql("XA START 'x'", "INSERT INTO t VALUES (3)", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")
        db.sql("SET binlog_format = ROW", "INSERT INTO t VALUES (4)")

        def skip_command():
            message = tailrace.error(*run)
            assert "binlog_format" in message
            return shlex.split(re.search(r"tailrace (skip .*?:\d+)", message.hint)[1])

        first = skip_command()
        tailrace(*first)
        second = skip_command()
        assert tailrace.error(*first, status=2).code == "state.wrong_position"
        tailrace(*second)
        assert "Skipping the transaction" in tailrace(*run).stderr
        assert [event["after"]["id"] for event in tailrace.events()] == [1, 4]

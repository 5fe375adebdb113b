"""What the tests of this folder do to a server, and ask it."""

import itertools
import time

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.doctor import examine
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position

INSERT = "INSERT INTO shop.t VALUES ('x')"
GRANTS = ("SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*",)
_numbers = itertools.count()


def connect(url):
    return SourceServer.connect(SourceUrl.parse(url))


def refusal(url, kind=TailraceError):
    with pytest.raises(kind) as caught, connect(url) as source:
        source.check()
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


def examined(url, level=None, topic=None, **settings):
    """The texts of the doctor's findings, or of those with this level and topic."""
    with connect(url) as source:
        findings = list(examine(source, PipelineConfig(source=(url,), **settings), fails_over=False))
    return "\n".join(each.text for each in findings if level in (None, each.level) and topic in (None, each.topic))


def account(server, grants=GRANTS, password="s3cret", suffix=""):
    """The name of a new user."""
    name = f"user{next(_numbers)}"
    create = (f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY %s {suffix}", [password])
    server.sql(create, *(f"GRANT {grant} TO {name}@'127.0.0.1'" for grant in grants))
    return name


def url(server, user, rest=""):
    return f"mysql://{user}:s3cret@127.0.0.1:{server.port}{rest}"


def here(server):
    """The end of an idle server's log, in its own words."""
    file, offset = server.position().split(":")
    gtids = server.sql(f"SELECT @@global.{'gtid_binlog_pos' if server.flavour == 'mariadb' else 'gtid_executed'}")
    return Position(file, int(offset), gtids[0][0].replace("\n", ""))


def write(server, *statements):
    server.sql(*statements or [INSERT])
    return here(server)


def rotate(server):
    """MariaDB writes a checkpoint into the new file a moment later, and keeps the old one until then."""
    server.sql("FLUSH BINARY LOGS")
    file = here(server).file
    if server.flavour == "mariadb":
        server.sql("FLUSH LOCAL ENGINE LOGS")  # or the checkpoint waits for InnoDB's next second
        until(lambda: any(row[5] == file for row in server.sql(f"SHOW BINLOG EVENTS IN '{file}'")))
    return here(server)


def purge(server):
    """Leaves only a new file. A server keeps one that a connection that was just closed is still reading."""
    end = rotate(server)
    until(lambda: len(server.sql(f"PURGE BINARY LOGS TO '{end.file}'", "SHOW BINARY LOGS")) == 1)
    return end


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

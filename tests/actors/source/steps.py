"""These helpers change a server, and query it, for the tests of this folder."""

import itertools
import time

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.source.server import SourceServer
from tailrace.actors.source.url import SourceUrl
from tailrace.doctor import examine
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.position import Position
from tests.support.errors import raises

INSERT = "INSERT INTO shop.t VALUES ('x')"
GRANTS = ("SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*",)
_numbers = itertools.count()


def connect(url):
    return SourceServer.connect(SourceUrl.parse(url))


def refusal(url, code, *names, kind=TailraceError):
    """Expect connecting or the checks to fail with this code, without showing the password. Return the error."""
    with raises(code, *names, kind=kind) as caught, connect(url) as source:
        source.check()
    assert "s3cret" not in str(caught.value)
    return caught.value


def findings(url, level=None, topic=None, **settings):
    """Return the doctor's findings, or those with this level and topic."""
    with connect(url) as source:
        found = list(examine(source, PipelineConfig(source=(url,), **settings), fails_over=False))
    return [each for each in found if level in (None, each.level) and topic in (None, each.topic)]


def examined(url, level=None, topic=None, **settings):
    """Return the text of the doctor's findings."""
    return "\n".join(each.text for each in findings(url, level, topic, **settings))


def diagnosed(url, level=None, topic=None, **settings):
    """Return the text of the doctor's findings by their codes."""
    return {each.code: each.text for each in findings(url, level, topic, **settings)}


def account(server, grants=GRANTS, password="s3cret", suffix=""):
    """Create a user, and return its name."""
    name = f"user{next(_numbers)}"
    create = (f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY %s {suffix}", [password])
    server.sql(create, *(f"GRANT {grant} TO {name}@'127.0.0.1'" for grant in grants))
    return name


def url(server, user, rest=""):
    return f"mysql://{user}:s3cret@127.0.0.1:{server.port}{rest}"


def here(server):
    """Return the end of an idle server's binlog, as the server reports it."""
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
    """Purge all but a new file. This retries, since a server keeps a file that a closed connection still reads."""
    end = rotate(server)
    until(lambda: len(server.sql(f"PURGE BINARY LOGS TO '{end.file}'", "SHOW BINARY LOGS")) == 1)
    return end


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

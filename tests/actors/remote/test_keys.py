import pytest

from tailrace.actors.remote.keys import KeyFolder, public_of, read_worker_key
from tailrace.protocol.errors import UsageError
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import parse_settings
from tests.support.errors import raises


@pytest.fixture
def folder(tmp_path):
    (keys := KeyFolder(str(tmp_path / "keys"))).add(["one"])
    return keys


def test_keys_are_private_and_a_later_one_joins_the_same_cluster(folder):
    folder.list.write_text(folder.list.read_text().rstrip())
    folder.add(["two"])
    assert {path.stat().st_mode & 0o777 for path in folder.path.iterdir()} == {0o600}
    keys = {name: read_worker_key(str(folder.path / f"{name}.key")) for name in ("one", "two")}
    assert folder.allowed() == {public_of(key.secret): name for name, key in keys.items()}
    assert {key.cluster for key in keys.values()} == {public_of(folder.secret())}


@pytest.mark.parametrize(
    ("names", "code"),
    [(names, "worker.key_exists") for names in (["one"], ["new", "new"])]
    + [([name], "worker.invalid_key_name") for name in ("cluster", "../up", "a b")],
)
def test_a_name_that_is_taken_or_invalid_writes_nothing(folder, names, code):
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    with raises(code, kind=UsageError):
        folder.add(names)
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == before


def test_a_key_that_is_exposed_damaged_or_the_clusters_is_refused_and_never_shown(folder):
    path = folder.path / "one.key"
    secret = read_worker_key(str(path)).secret
    with raises("worker.invalid_key_file", "cluster.key", kind=UsageError):
        read_worker_key(str(folder.path / "cluster.key"))
    path.write_text(path.read_text().replace(secret, secret[:-1]))
    with raises("worker.invalid_key_file", "line 2", kind=UsageError) as raised:
        read_worker_key(str(path))
    assert secret[:-1] not in str(raised.value)
    path.chmod(0o644)
    with raises("worker.key_file_exposed", "chmod 600", kind=UsageError):
        read_worker_key(str(path))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"workers": 0}, "--listen"),
        ({"keys": "folder"}, "--listen"),
        ({"listen": "tcp://host"}, "tcp://HOST:PORT"),
        ({"listen": "ipc://path:1"}, "tcp://HOST:PORT"),
        ({"listen": "host:65536"}, "65535"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, named):
    with pytest.raises(UsageError, match=named):
        config_of(parse_settings({"source": "binlog.000001", **settings}))

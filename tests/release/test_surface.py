"""All that a release offered still works. Its `surface.json` lists that; anything may be added."""

import json
from contextlib import closing

import msgpack
import pytest
import zmq

from tailrace import Control
from tests.release import RELEASES, api, examples, listing, tour
from tests.support.cluster import parsed

SURFACES = {folder.name: json.loads((folder / "surface.json").read_text()) for folder in RELEASES}


def recorded(part):
    return [surface[part] for surface in SURFACES.values()]


def _broken_parameters(old, new):
    """Positional ones must keep their places, and all their names, kinds and defaults. New ones must be optional."""

    def positional(parameters):
        return [each.split()[0] for each in parameters if each.split()[1].startswith("positional")]

    names = {each.split()[0] for each in old}
    required = [each for each in new if each.split()[0] not in names and "=" not in each and " var_" not in each]
    lost = [each for each in old if not any(each in (other, other.partition(" = ")[0]) for other in new)]
    return bool(required or lost or positional(new)[: len(positional(old))] != positional(old))


def _breaks(old, new, path):
    if isinstance(old, dict):
        for key, value in old.items():
            yield from _breaks(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"]
    elif path.endswith("/parameters"):
        yield from [f"{path} were {old}, and are {new}"] * _broken_parameters(old, new)
    elif isinstance(old, list):
        yield from (f"{path} lacks {each}" for each in old if each not in new)
    elif old not in (None, new):
        yield f"{path} was {old}, and is {new}"


def breaks(found, part, *path):
    """A sentence for each thing that a release had in this part of its surface, and that `found` lacks."""
    sentences = []
    for version, surface in SURFACES.items():
        old = surface[part]
        for key in path:
            old = old[key]
        sentences += _breaks(old, found, version)
    return sentences


def test_python_s_names_keep_their_methods_attributes_and_arguments():
    assert breaks(api.names(), "python") == []


def test_the_built_in_handlers_take_their_options_and_do_the_same():
    used = {name: [option for options in uses for option in options] for name, uses in api.HANDLERS.items()}
    assert breaks(used, "handlers") == []
    found = api.handled()
    for old in recorded("handled"):
        assert {entry: found[entry] for entry in old} == old


def test_the_formats_take_their_options_and_events_keep_their_fields(tailrace, db):
    used = {name: examples.options_in(examples.FORMATS, name) for name in examples.FORMATS}
    assert breaks(used, "formats") == []
    assert breaks(tour.events(tailrace, db), "output", "events") == []


@pytest.mark.slow
def test_every_kind_of_url_takes_its_options_and_keeps_its_cursor_s_name(tailrace, db):
    kinds = [*examples.SAME_OPTIONS, *((url.partition(":")[0],) for url in examples.DESTINATIONS)]
    used = {kind: examples.options_in(examples.DESTINATIONS, *same) for same in reversed(kinds) for kind in same}
    assert breaks(used, "destinations") == []
    assert breaks(examples.options_in([f"mysql:?{examples.SOURCE_OPTIONS}"], "mysql"), "source options") == []
    assert breaks(tour.destinations(tailrace, db), "output", "destinations") == []


def test_status_and_metrics_keep_every_key_running_and_stopped(tailrace, db):
    missing = []

    def is_enough(found):
        missing[:] = [each for part in found for each in breaks(found[part], "output", "monitoring", part)]
        return not missing

    try:
        found = tour.monitoring(tailrace, db, is_enough)
    finally:
        assert missing == []
    assert breaks(found, "output", "monitoring") == []


def _given(tailrace, way, settings, separator):
    """The arguments and the variables that give these settings in one of the three ways."""
    if way == "toml":
        lines = (f"{name.replace('-', separator)} = {api.toml(value)}\n" for name, value in settings.items())
        tailrace.write("tailrace.toml", "".join(lines))
        return [], {}
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in settings.items()}
    variables = {f"TAILRACE_{name.upper().replace('-', '_')}": text for name, text in texts.items()}
    if way == "variable":
        return [], variables
    arguments = [settings["source"]]
    for name, value in settings.items():
        if name not in ("source", "password"):
            values = value if isinstance(value, list) else [value]
            arguments += [f"--{name}" if each is True else f"--{name}={each}" for each in values]
    return arguments, {name: text for name, text in variables.items() if name == "TAILRACE_PASSWORD"}


@pytest.fixture
def account(shop):
    """The URL of `shop` for an account whose password is `secret`, without that."""
    shop.sql(f"CREATE USER {shop.name} IDENTIFIED BY 'secret'")
    shop.sql(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {shop.name}")
    yield shop.url.replace("root@", f"{shop.name}@")
    shop.sql(f"DROP USER {shop.name}")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["flag", "toml", "variable"])
def test_every_setting_is_taken_in_each_of_the_three_ways(tailrace, shop, account, way):
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'a')", "CREATE TABLE other (id INT PRIMARY KEY)", "INSERT INTO other VALUES (1)")
    tailrace.write("password", "secret\n")
    tailrace.write("token", token := "sixteen-or-more-characters")
    tailrace.write("schema.sql", f"USE {shop.name}; CREATE TABLE t (id INT PRIMARY KEY, named TEXT) CHARSET utf8mb4;")
    tailrace("keys", "far", "--keys", "ring")
    serving = {
        "source": account,
        "password-file": "password",
        "server-id": 4242,
        "source-timeout": "1m",
        "tables": f"{shop.name}.t",
        "snapshot": "initial",
        "snapshot-delay": "10ms",
        "snapshot-rate": 1000,
        "to": ["a.jsonl"],
        "consumer": ["one", "two"],
        "format": "maxwell",
        "store-size": "2MB",
        "retain": "24h",
        "state": "mine",
        "handler": ["tailrace:Handler"],
        "handler-timeout": "1m",
        "workers": 2,
        "log-format": "json",
        "listen": f"tcp://{tour.address()}",
        "keys": "ring",
        "metrics": tour.address(),
        "metrics-token-file": "token",
        "metrics-canal": "mine",
    }
    once = {"source": account, "password": "secret", "from": start, "until-end": True, "schema": "schema.sql"}
    wrong = {"source": account, "ray": "no-port"}
    assert breaks([*serving, *once, *wrong], "settings") == []

    arguments, variables = _given(tailrace, way, serving, "-")
    cluster, control = tailrace.start(*arguments, env=variables, wait=False), Control(tailrace.folder / "mine")
    lines = cluster.wait_for(lambda: [each for each in tailrace.events("a.jsonl") if each.get("data")])
    assert [(each["table"], each["type"]) for each in lines] == [("t", "bootstrap-insert")]
    assert {each["name"] for each in control.status()["cursors"]} == {"file:a.jsonl", "one", "two"}
    assert control.status()["store"]["limit"] == 2 << 20
    cluster.wait_for(lambda: sum(each["name"].endswith("/Handler") for each in control.status()["actors"]) == 2)
    assert 'destination="mine"' in tour.page(serving["metrics"], {"Authorization": f"Bearer {token}"})
    assert "tailrace_" not in tour.page(serving["metrics"], {})
    control.stop()
    assert parsed(cluster.wait().stderr)

    shop.sql("DROP TABLE t")  # so that only `schema` defines it
    arguments, variables = _given(tailrace, way, once, "_")
    events = parsed(tailrace("run", *arguments, env=variables).stdout)
    assert [each["after"] for each in events if each["op"] == "insert"] == [{"id": 1, "named": "a"}, {"id": 1}]

    arguments, variables = _given(tailrace, way, wrong, "-")
    assert "HOST:PORT" in tailrace.error("run", *arguments, env=variables, status=2)


@pytest.mark.slow
def test_every_command_works_with_every_flag(tailrace, shop, account):
    """But for `run`, whose flags are the settings, and `demo`, which has none."""
    used = {name: set(listing.flags(tailrace, name)) for name in ("run", "demo")}

    def words(command, *arguments):
        common = {"--state": "mine", "--config": "empty.toml", "--log-format": "text"}
        had = {flag for commands in recorded("commands") for flag in commands.get(command, ())}
        arguments = [*arguments, *(word for pair in common.items() if pair[0] in had for word in pair)]
        used.setdefault(command, {"--help"}).update(arguments)
        return command, *arguments

    def use(*arguments):
        return tailrace(*words(*arguments)).stdout

    for name, text in {"empty.toml": "", "password": "secret", "schema.sql": ""}.items():
        tailrace.write(name, text)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    login = (account, "--password-file", "password", "--tables", f"{shop.name}.t")
    assert tailrace("--version").stdout.startswith("tailrace ")
    assert all("tailrace" in use("completion", shell) for shell in ("bash", "zsh", "fish"))
    checked = ("--snapshot", "never", "--from", "now", "--schema", "schema.sql", "--server-id", "4242")
    assert "ok " in use("doctor", *login, *checked)
    tailrace.write("maxwell.properties", f"host=127.0.0.1\nport={shop.server.port}\nuser=root\nproducer=stdout\n")
    tailrace.write("new.toml", "")
    use("migrate", "maxwell.properties", "--from", "earliest", "--output", "new.toml", "--force")
    assert "earliest" in (tailrace.folder / "new.toml").read_text()

    use("keys", "far", "--keys", "ring")
    listen, handler, control = f"tcp://{tour.address()}", "tailrace:Handler", Control(tailrace.folder / "mine")
    run = ("--to", "sqlite:///copy.db", "--to", "out.jsonl", "--listen", listen, "--keys", "ring", "--handler", handler)
    cluster = tailrace.start(shop.url, *run, "--retain", "1h", "--config", "empty.toml", state="mine")
    with (
        tour.background(tailrace, *words("watch")) as watch,
        tour.background(tailrace, *words("worker", "--join", listen, "--key", "ring/far.key", "--handler", handler)),
    ):
        assert watch.stdout.readline()
        cluster.wait_for(lambda: control.status()["remote_workers"] and not control.status()["snapshot"])
        cluster.wait_for(
            lambda: tailrace.events() and not any(c["batches_behind"] for c in control.status()["cursors"])
        )
        use("verify", *login[:1], "sqlite:///copy.db", *login[1:], "--wait", "1m")
        use("verify", *login, "--to", "sqlite:///copy.db", "--handler", handler, "--repair", "--state", "mine")
        assert "out.jsonl" in use("top", "--once")
        use("pause")
        assert json.loads(use("status", "--json"))["paused"]
        use("resume")
        use("scale", "2")
        use("cursors", "add", "late")
        cluster.wait_for(lambda: "late" in use("cursors"))
        use("cursors", "drop", "late")
        cluster.wait_for(lambda: "late" not in use("cursors"))
        use("snapshot", "t")
        cluster.wait_for(lambda: [each["op"] for each in tailrace.events()] == ["read", "truncate", "read"])
        use("replay", "out.jsonl", "--from", "earliest", "--until", "now", "--state", "mine")
        use("snapshot", "t", "--for", "out.jsonl")
        cluster.wait_for(lambda: len(tailrace.events()) == 8)
        use("stop")
        assert cluster.wait().returncode == 0
        rest = watch.stdout.read()
        assert "scale: 2" in rest
        assert "reading: resumed" in rest

    use("skip", "{file}:{offset}".format(**tour.status(tailrace, "--state", "mine")["position"]))
    use("seek", "now")
    use("snapshot", "--anew")
    use("reset")
    assert tour.status(tailrace, "--state", "mine")["position"] is None
    assert breaks(used, "commands") == []


def test_the_control_socket_takes_every_command_as_documented(tailrace, shop):
    """Without Tailrace's client, as a program in another language would."""

    def dealer():
        socket = context.socket(zmq.DEALER)
        socket.rcvtimeo, socket.linger = 60_000, 0
        socket.connect(f"ipc://{sockets}/control")
        return closing(socket)

    def ask(name, **arguments):
        commands.send(msgpack.packb([1, "Command", name, arguments]))
        return msgpack.unpackb(commands.recv())

    def copied():
        assert ask("snapshot", id="mine", patterns=f"{shop.name}.t") == [1, "Answer", None]
        return cluster.events()

    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster, context = tailrace.start(shop.url, "--snapshot", "never"), zmq.Context.instance()
    state, sockets = (tailrace.folder / ".tailrace/cluster").read_text().split("\0")
    assert (tailrace.folder / ".tailrace").samefile(state)
    with dealer() as commands, dealer() as watch:
        watch.send(msgpack.packb([1, "Command", "watch", {}]))
        notices = [msgpack.unpackb(watch.recv())]
        assert ask("pause") == [1, "Answer", None]
        assert ask("status")[2]["paused"] is True
        assert ask("resume") == ask("scale", workers=2) == [1, "Answer", None]
        cluster.wait_for(copied)
        assert ask("no such command")[:2] == [1, "Refused"]
        assert ask("stop") == [1, "Answer", None]
        while notices[-1][4:6] != ["supervisor", "completed"]:
            notices.append(msgpack.unpackb(watch.recv()))
    assert cluster.wait().returncode == 0
    assert {(version, name, type(time)) for version, name, time, *_ in notices} == {(1, "Notice", float)}
    assert {tuple(notice[5:7]) for notice in notices} >= {
        *(("transition", "STOPPED -> RUNNING"), ("completed", "stopped")),
        *(("reading", "paused"), ("reading", "resumed"), ("scale", "2")),
    }

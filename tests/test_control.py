import json
import re
from contextlib import chdir, closing
from pathlib import Path

import msgpack
import pytest

from tailrace import Control, Notice
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.control import notices
from tailrace.actors.runtime.folders import SocketFolder
from tests.support.errors import raises

PAGE = (Path(__file__).parents[1] / "docs/control.md").read_text()


def reads(cluster):
    return sum(event["op"] == "read" for event in cluster.events())


@pytest.mark.slow
def test_the_page_is_enough_to_steer_a_cluster_with_bare_pyzmq_and_msgpack(shop, tailrace):
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster = tailrace.start(shop.url)
    cluster.wait_for(lambda: reads(cluster))
    example, mine, watcher = re.findall(r"```python\n(.*?)```", PAGE, re.S)[1], {}, {}
    assert "import tailrace" not in example
    with chdir(tailrace.folder):
        exec(example, mine)
        exec(example, watcher)
    assert (mine["version"], mine["kind"], mine["status"]["state"]) == (1, "Answer", "RUNNING")

    def ask(name, **arguments):
        return reply_to(msgpack.packb([1, "Command", name, arguments]))

    def reply_to(frame):
        socket.send(frame)
        (reply,) = socket.recv_multipart()
        return msgpack.unpackb(reply)

    with mine["socket"] as socket, watcher["socket"] as watching:
        watching.send(msgpack.packb([1, "Command", "watch", {}]))
        notices = [msgpack.unpackb(watching.recv())]
        wrong = [[2, "Command", "stop", {}], [1, "Command", "stop", {"now": 1}], [1, "Command", ["stop"]], {}, 1]
        wrong += [[1, "Command", "scale", {"workers": each}] for each in ("2", -1, 1.5, None)]
        for frame in (b"", b"stop", *map(msgpack.packb, wrong)):
            assert reply_to(frame)[:2] == [1, "Refused"], frame
        commands = set(re.findall(r"\w+", ask("help")[2].partition(" are ")[2])) - {"and"}
        assert commands == set(re.findall(r"`(\w+)`(?=(?:, `\w+`)? \|.*\| (?:nil|A map|No answer))", PAGE))

        done = [1, "Answer", None]
        assert [ask("scale", workers=2), ask("pause"), ask("pause")] == [done] * 3
        assert ask("status")[2]["paused"]
        assert ask("resume") == done
        cluster.wait_for(lambda: ask("snapshot", id="mine", patterns="*.t") == done and reads(cluster) == 2)
        assert ask("stop") == done
        while notices[-1][3:6] != ["supervisor", "supervisor", "completed"]:
            notices.append(msgpack.unpackb(watching.recv()))
    assert (cluster.wait().returncode, reads(cluster)) == (0, 2)
    assert {(*each[:2], type(each[2]), len(each)) for each in notices} == {(1, "Notice", float, 7)}
    assert [each[5:] for each in notices if each[3] == "supervisor"] == [
        ["transition", "STOPPED -> RUNNING"],
        ["scale", "2"],
        ["reading", "paused"],
        ["reading", "resumed"],
        ["transition", "RUNNING -> STOPPING"],
        ["transition", "STOPPING -> STOPPED"],
        ["completed", "stopped"],
    ]


def test_the_client_steers_a_cluster_and_says_when_there_is_none(shop, tailrace):
    control = Control(tailrace.folder / ".tailrace")
    with raises("state.not_found"):
        control.status()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster = tailrace.start(shop.url, "--snapshot", "never")
    notices = control.watch()
    assert isinstance(next(notices), Notice)
    status, printed = control.status(), json.loads(tailrace("status", "--json").stdout)
    assert (status.keys(), type(status["actors"])) == (printed.keys(), list)

    control.scale(2)
    cluster.wait_for(lambda: control.status()["workers"]["running"] == 2)
    control.pause()
    with raises("control.refused", "resume"):
        control.snapshot("t")
    control.resume()
    with raises("snapshot.unknown_table", "*.absent"):
        control.snapshot("absent")
    control.snapshot("t")
    cluster.wait_for(lambda: reads(cluster) == 1)

    control.stop()
    assert list(notices)[-1][1:] == ("supervisor", "supervisor", "completed", "stopped")
    control.stop()
    for call in (control.status, control.watch, control.pause, lambda: control.snapshot("t")):
        with raises("cluster.not_running"):
            call()


def test_a_notice_is_not_lost_when_the_cluster_ends_right_after_it():
    sockets, last = SocketFolder.create(), Notice(1.0, "supervisor", "supervisor", "completed", "stopped")
    with closing(Channel.bind(sockets.control)) as supervisor:

        def speak_and_end():
            assert supervisor.socket.poll(60_000)
            supervisor.send(last, supervisor.read()[0])
            return False

        sockets.alive = speak_and_end
        assert list(notices(sockets)) == [last]
    sockets.remove()

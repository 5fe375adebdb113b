import asyncio
import os
import re
import signal
import threading
from pathlib import Path

import pytest

from tailrace import connect, connect_async
from tests.support.errors import raises


async def read(consumer, count):
    """The ids of the next `count` rows, and the last of their batches."""
    ids = []
    async for batch in consumer:
        ids += [row.after["id"] for row in batch.rows()]
        if len(ids) >= count:
            break
    return ids, batch


async def read_with_cancellations(consumer, count):
    """Cancel each `get` one step of the loop later than the one before, until it succeeds."""
    ids, steps = [], 0
    while len(ids) < count:
        task, steps = asyncio.create_task(consumer.get()), steps + 1
        for _ in range(steps):
            await asyncio.sleep(0)
        if task.cancel():
            await asyncio.wait([task])
        else:
            ids, steps = ids + [row.after["id"] for row in task.result().rows()], 0
    return ids


def test_consumers_share_a_loop_and_lose_nothing_to_cancellations_or_a_frozen_cluster(tailrace, shop, caplog):
    state = tailrace.folder / ".tailrace"

    async def main():
        with raises("cluster.not_running", "--consumer one"):
            await connect_async(state, name="one", timeout=0)
        # This can only succeed if the loop runs while it waits for the cluster.
        connecting = asyncio.ensure_future(connect_async(state, name="one", timeout=120))
        await asyncio.sleep(0)
        run = (shop.url, "--snapshot=never", "--consumer=one", "--consumer=two")
        cluster = await asyncio.to_thread(tailrace.start, *run)
        async with await connecting as one, connect_async(state, name="two") as two:
            assert await one.get(0) is None and not one.ended
            reading = asyncio.gather(read_with_cancellations(one, 30), read(two, 30))
            for number in range(30):
                await asyncio.to_thread(shop.sql, f"INSERT INTO t VALUES ({number}, 'a')")
            cancelled, (plain, last) = await reading
            assert cancelled == plain == list(range(30))
            assert str(last.position) == shop.server.position()

            await one.rollback()
            assert await read_with_cancellations(one, 30) == plain

            waiting = asyncio.create_task(read(two, 1))
            store = next(each["pid"] for each in cluster.status()["actors"] if each["name"] == "store")
            os.kill(store, signal.SIGSTOP)
            try:
                acknowledging = asyncio.create_task(last.ack())
                assert await one.get(0.1) is None
                assert not acknowledging.done()
            finally:
                os.kill(store, signal.SIGCONT)
            assert await acknowledging is True
            shop.sql("INSERT INTO t VALUES (30, 'a')")
            ids, unacknowledged = await waiting
            assert ids == [30]
            waiting = asyncio.create_task(two.get())
            await asyncio.sleep(0)
        assert (await waiting, two.ended, await unacknowledged.ack()) == (None, True, False)

        async with connect_async(state, name="one") as one, connect_async(state, name="two") as two:
            assert (await read(one, 31))[0] == list(range(31))
            assert (await read(two, 1))[0] == [30]
            with connect(state, name="two") as plain:
                with raises("cursor.taken_over"):
                    await two.get(30)
                with raises("cursor.not_async", "connect_async"):
                    aiter(plain)
            cluster.kill()
            with raises("cluster.gone"):
                await one.get(30)

    asyncio.run(main())
    for thread in threading.enumerate():
        if thread.name == "tailrace-consumer":
            thread.join(30)
            assert not thread.is_alive()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


def test_a_consumer_that_has_not_connected_never_seems_to_have_ended(tmp_path):
    async def main():
        failed = connect_async(tmp_path, name="one", timeout=0)
        for code in ("cluster.not_running", "cursor.closed"):
            with raises(code):
                await failed
        waiting = connect_async(tmp_path, name="one", timeout=120)
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(waiting.get(), 0.01)
        await waiting.close()

    asyncio.run(main())


@pytest.mark.slow
def test_the_manual_s_example_ends_with_the_cluster(tailrace, shop, capsys, monkeypatch):
    start = shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'kettle')")
    cluster = tailrace.start(shop.url, "--from", start, "--until-end", "--consumer", "search", state="search-state")
    example = re.findall(r"```python\n(.*?)```", (Path(__file__).parent.parent / "docs/asyncio.md").read_text(), re.S)[
        0
    ]
    monkeypatch.chdir(tailrace.folder)
    exec(example.replace("shop.products", f"{shop.name}.t"), {})
    assert capsys.readouterr().out == "insert {'id': 1} {'id': 1, 'v': 'kettle'}\n"
    assert cluster.wait().returncode == 0

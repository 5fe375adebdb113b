from concurrent.futures import ThreadPoolExecutor

from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.store.client import CursorClient
from tailrace.protocol import messages as m
from tailrace.protocol.messages import decode
from tests.support.cluster import wait_for


def test_a_late_answer_to_an_earlier_resume_token_does_not_confirm_the_next(monkeypatch, tmp_path_factory):
    sockets = SocketFolder(str(tmp_path_factory.mktemp("ipc")))
    monkeypatch.setattr(SocketFolder, "alive", lambda _: True)
    store = Channel.bind(sockets.store)

    def rotate():
        client = CursorClient(sockets, "file")
        client.ack(7, b"open")
        client.ack(7, b"full")
        client.close()

    def request():
        assert store.socket.poll(30_000)
        peer, frames = store.read()
        return peer, decode(frames)

    with ThreadPoolExecutor(1) as pool:
        rotated = pool.submit(rotate)
        peer, _ = request()
        store.send(m.Acked(7, b"open"), peer)
        while (asked := request()[1])[-1] == b"open":
            pass
        store.send(m.Acked(7, b"open"), peer)
        # The store died before it saved the second token, so that must be asked for again.
        again = request()[1]
        store.send(m.Acked(7, b"full"), peer)
        rotated.result()
    store.close()
    assert again == asked


def test_a_request_for_batches_is_repeated_only_once_the_store_is_known_to_have_sent_none(
    monkeypatch, tmp_path_factory
):
    """Each repeat that reached a busy store would have it read and send its batch again."""
    sockets = SocketFolder(str(tmp_path_factory.mktemp("ipc")))
    monkeypatch.setattr(SocketFolder, "alive", lambda _: True)
    monkeypatch.setattr("tailrace.actors.store.client._RESEND_INTERVAL", 0.01)
    store, client = Channel.bind(sockets.store), CursorClient(sockets, "file")

    def request():
        while not (found := store.read()):
            assert client.get(0.01) is None
        return found[0], decode(found[1])

    peer, asked = request()
    assert isinstance(asked, m.Get)
    assert not any(isinstance(request()[1], m.Get) for _ in range(5))
    store.send(m.Answer(["file"]), peer)
    wait_for(lambda: request()[1] == asked)
    client.close()
    store.close()

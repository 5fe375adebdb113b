import random

import msgpack
import pytest

from tailrace.protocol import messages as m
from tailrace.protocol.batch.format import Summary
from tailrace.protocol.errors import MalformedError, TailraceError
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.position import Position
from tests.support.errors import raises

TYPES = [cls for cls in vars(m).values() if isinstance(cls, type) and cls.__module__ == m.__name__]
FIELDS = {
    "position": Position("binlog.000002", 2**40, "uuid:1-9", 3),
    "since": None,
    "summary": Summary(1, 2, 3, 4, 5, (("shop", "t"),), 6, True),
    "state": State.STOPPING,
    "reason": Reason.FAILED,
    "reader_state": {"kept": b"\xff", "gone": None},
    "layouts": ((1, b"layout"),),
    "payloads": [b"one", b"", b"three"],
    "text": "a path that is not UTF-8: \udcff",
}


def example(cls):
    return cls(*(FIELDS.get(name, at) for at, name in enumerate(cls._fields)))


@pytest.mark.parametrize("cls", TYPES)
def test_each_message_comes_back_with_its_own_types(cls):
    sent = example(cls)
    received = m.decode(m.encode(sent))
    assert received == sent
    assert [type(each) for each in (received, *received)] == [type(each) for each in (sent, *sent)]


def test_a_message_is_a_msgpack_array_of_version_name_and_fields_and_payloads_are_frames():
    head, *frames = m.encode(m.Batches(5, [b"head"], (), [b"payload"]))
    assert (msgpack.unpackb(head), frames) == ([1, "Batches", 5, [b"head"], []], [b"payload"])


def test_an_empty_frame_announces_a_worker():
    assert type(m.decode([b""])) is m.Hello


def test_another_version_is_refused_with_a_hint():
    with raises("control.version_mismatch"):
        m.decode([msgpack.packb([2, "Started"])])


@pytest.mark.parametrize(
    "head", [None, [], [1], [1, "Nothing"], [1, "Stored", 1], [1, "Acked", 1], [1, "Done", "why"], [1, {}]]
)
def test_what_is_not_a_message_is_refused(head):
    with pytest.raises(MalformedError):
        m.decode([msgpack.packb(head)])


def test_damaged_bytes_raise_only_our_own_error():
    rng = random.Random(1)
    refused = 0
    for _ in range(5000):
        head = bytearray(m.encode(example(rng.choice(TYPES)))[0])
        head[rng.randrange(len(head))] = rng.randrange(256)
        try:
            m.decode([bytes(head)])
        except TailraceError:
            refused += 1
    assert refused > 2500

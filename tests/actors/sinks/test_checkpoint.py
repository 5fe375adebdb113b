"""The resume rule, and the codecs whose bytes destinations already hold."""

import pytest

from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.kafka import checkpoint as kafka
from tailrace.actors.sinks.redis import checkpoint as redis
from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeAction, ResumeState, decide_resume
from tests.support.errors import raises

CONTINUE, SKIP_AHEAD, START_NEW, ADOPT = ResumeAction
AHEAD, BEHIND, MISSING, FOREIGN, TAKEN_OVER, FENCED = RefusalReason

NEW = ResumeState("ours", 5, None, 9)
ACKED = ResumeState("ours", 5, b"55", 9)
RECOVERED = NEW._replace(recovered=("theirs", 5, 0, 55))


def ours(seq, digest=55, records=0, writer="old"):
    return Checkpoint("ours", seq, records, digest, writer=writer)


def theirs(digest=55):
    return Checkpoint("theirs", 5, digest=digest, writer="old")


@pytest.mark.parametrize(
    ("found", "state", "options", "decision"),
    [
        (None, NEW, {}, START_NEW),
        (None, ACKED, {}, MISSING),
        (None, ACKED, {"writer": "me", "takeover": True}, MISSING),
        (ours(5), ACKED, {}, CONTINUE),
        (ours(5, None), ResumeState("ours", 5, b"0", 9), {}, CONTINUE),
        (ours(5), NEW, {}, CONTINUE),
        (theirs(), RECOVERED, {}, ADOPT),
        (theirs(), RECOVERED, {"takeover": True}, ADOPT),
        (theirs(56), RECOVERED, {}, FOREIGN),
        (theirs(), RECOVERED._replace(resume_token=b"55"), {}, TAKEN_OVER),
        (ours(5), RECOVERED, {}, ADOPT),
        (ours(5), RECOVERED, {"writer": "me"}, FENCED),
        (ours(5, 56), ACKED, {}, AHEAD),
        (ours(5, 66, records=1), ACKED, {}, SKIP_AHEAD),
        (ours(9, 99), ACKED, {}, SKIP_AHEAD),
        (ours(9, 99), NEW, {}, SKIP_AHEAD),
        (ours(9, 99, records=1), ACKED, {}, AHEAD),
        (ours(10), NEW, {"takeover": True}, AHEAD),
        (ours(4), ACKED, {}, BEHIND),
        (ours(4, records=1), ACKED, {}, BEHIND),
        (ours(4), NEW, {}, START_NEW),
        (theirs(), NEW, {}, FOREIGN),
        (theirs(0), NEW, {}, FOREIGN),
        (theirs(None), NEW, {}, START_NEW),
        (theirs(), NEW, {"takeover": True}, START_NEW),
        (theirs(None), ACKED, {"takeover": True}, TAKEN_OVER),
        (ours(5, writer="me"), ACKED, {"writer": "me"}, CONTINUE),
        (ours(5), ACKED, {"writer": "me"}, FENCED),
        (ours(10), ACKED, {"writer": "me"}, FENCED),
        (theirs(), NEW, {"writer": "me", "takeover": True}, FENCED),
        (ours(4), ACKED, {"writer": "me"}, BEHIND),
    ],
)
def test_the_resume_rule(found, state, options, decision):
    assert decide_resume(found, state, state.acknowledged(), **options) is decision


@pytest.mark.parametrize(
    ("found", "token", "decision"),
    [
        (ours(3), b"3 55", CONTINUE),
        (ours(3), b"3", CONTINUE),
        (ours(3), b"3 56", AHEAD),
        (ours(4), b"3", AHEAD),
        (ours(2), b"3 55", BEHIND),
    ],
)
def test_a_checkpoint_may_lag_behind_the_cursor_if_the_token_says_so(found, token, decision):
    state = ResumeState("ours", 5, token, 9)
    assert decide_resume(found, state, redis.decode_token(state)) is decision


def test_a_fence_has_the_last_batch_read_again_and_compares_it():
    fence = WriterFence("there", lambda reason: f"Hint for {reason.name}.")
    assert fence.resume(ours(7, 77), ACKED, ACKED.acknowledged()) == ours(7, 77, writer=fence.writer)
    assert (fence.resumes_after, fence.is_verified) == (6, False)
    with raises("destination.ahead", "there", "Hint for AHEAD."):
        fence.verify(7, 78)
    assert (fence.verify(7, 77), fence.is_verified, fence.verify(8, 88)) == (True, True, False)


@pytest.mark.parametrize(
    ("codec", "stored", "checkpoint"),
    [
        (redis, b"ours 3 55 old", ours(3)),
        (kafka, b'{"stream": "ours", "writer": "old", "batch": 3, "digest": null, "position": null}', ours(3, None)),
        (
            kafka,
            b'{"stream": "ours", "writer": "old", "batch": 3, "digest": 55, "position": "b.000001:4 (+2 rows)"}',
            ours(3)._replace(position=Position("b.000001", 4, rows=2)),
        ),
    ],
)
def test_a_codec_keeps_its_stored_bytes(codec, stored, checkpoint):
    assert (codec.encode(checkpoint), codec.decode(stored)) == (stored, checkpoint)


@pytest.mark.parametrize("codec", [kafka, redis])
@pytest.mark.parametrize("gtids", [None, "", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5,\n0-1-7"])
def test_a_codec_keeps_the_whole_checkpoint(codec, gtids):
    checkpoint = ours(3)._replace(position=Position("b 1.000001", 4, gtids, 2), generation=7, recovery='é "\n}')
    assert codec.decode(codec.encode(checkpoint)) == checkpoint


@pytest.mark.parametrize("tail", [b"{", b'{"position": 1}', b'{"generation": "x"}', b"[]"])
def test_a_damaged_checkpoint_in_redis_counts_as_another_streams(tail):
    assert redis.decode(b"ours 3 55 old " + tail).stream == ""

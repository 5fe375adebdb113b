"""The codec of the checkpoint in Redis, which is `STREAM SEQ TIME WRITER JSON`, and of the resume token, `SEQ TIME`.

SEQ is the last batch that had a message or a recovery text. TIME, when the store took that batch, serves as its digest.
JSON has the writer's generation, and the position, recovery text and format's state of that batch. It is left out if it
would be empty.
The first release stored neither WRITER nor JSON in the checkpoint, and no time in the resume token.
"""

import json
import re
from contextlib import suppress

from tailrace.protocol.position import Position
from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState

_FORM = re.compile(r"(\w+) ([0-9]+) ([0-9]+)(?: (\w+)(?: (\{.*))?)?")


def encode(checkpoint: Checkpoint) -> bytes:
    """Return the value for the checkpoint's key."""
    fields = {"generation": checkpoint.generation, "position": checkpoint.position, "recovery": checkpoint.recovery}
    fields["format"] = checkpoint.format_state
    given = {name: value for name, value in fields.items() if value}
    text = f"{checkpoint.stream} {encode_token(checkpoint).decode()} {checkpoint.writer}"
    return (f"{text} {json.dumps(given)}" if given else text).encode()


def decode(value: bytes) -> Checkpoint | None:
    """Decode the key's value. A value of any other form counts as another stream's checkpoint."""
    if found := _FORM.fullmatch(value.decode(errors="replace")):
        with suppress(ValueError, TypeError, RecursionError):
            fields = json.loads(found[5] or "{}")
            position = Position(*fields["position"]) if "position" in fields else None
            rest = int(fields.get("generation", 0)), str(fields.get("recovery", "")), str(fields.get("format", ""))
            return Checkpoint(found[1], int(found[2]), 0, int(found[3]), position, found[4], *rest)
    return Checkpoint("", 0, digest=0) if value else None


def encode_token(checkpoint: Checkpoint) -> bytes:
    """Return the resume token to save with the store's cursor."""
    return b"%d %d" % (checkpoint.seq, checkpoint.digest or 0)


def decode_token(state: ResumeState) -> Checkpoint | None:
    """Return the checkpoint of the last acknowledgement."""
    seq, _, time = state.bare_token.partition(b" ")
    return Checkpoint(state.stream, int(seq), digest=int(time) if time else None) if seq else None

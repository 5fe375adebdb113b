"""The stored batches of a real run, to give to any format."""

from tailrace import connect
from tailrace.protocol.state.store_metadata import StoredBatch


def stored_by(tailrace, state, *arguments):
    """The batches of a run that also writes the file `{state}.jsonl`."""
    sinks = "--consumer", "test", "--to", f"{state}.jsonl", "--format", "debezium"
    running = tailrace.start(*arguments, *sinks, "--until-end", state=state, wait=False)
    batches = []
    with connect(tailrace.folder / state, name="test", timeout=60) as consumer:
        for delivery in consumer:
            batches.append(StoredBatch(len(batches), delivery.position, delivery.to_batch()))
            delivery.ack()
    assert running.wait().returncode == 0, running.log
    return batches

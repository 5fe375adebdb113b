"""Collects how far each cursor of the old stream had got."""

from typing import NamedTuple

from tailrace.actors.recovery.assessment import Assessment
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.protocol.state.recovery import RecoveryPoint, RecoveryRecord
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT


class KnownPoints(NamedTuple):
    """The cursors whose position is known."""

    points: dict[str, RecoveryPoint]
    records: list[RecoveryRecord]
    """The records of the destinations' checkpoints."""


def known_points(config: PipelineConfig, found: Assessment) -> KnownPoints:
    """A cursor without a checkpoint gets the latest point that another's checkpoint or the saved state has for it."""
    own = {name: RecoveryRecord.decode(checkpoint.recovery) for name, checkpoint in found.checkpoints.items()}
    records = {name: record for name, record in own.items() if record}
    reported = [each for record in records.values() for each in record.others.items()]
    points = dict(sorted(reported, key=lambda each: each[1].seq))
    if saved := found.saved:
        # A run without `--recover` may have begun another stream since the loss, at a later position.
        is_same = all(found.checkpoints[name].stream == saved.metadata.stream for name in records)
        for name, point in saved.metadata.recovery.points.items():
            if name not in points or (is_same and point.seq >= points[name].seq):
                points[name] = point
    for name in (*found.checkpoints, *config.table_cursors, *{STANDARD_OUTPUT}.difference(config.cursors)):
        points.pop(name, None)
    for name, record in records.items():
        # A table destination commits only between transactions.
        position = record.point.position._replace(rows=0) if name in config.table_cursors else record.point.position
        points[name] = record.point._replace(position=position)
    for name, point in points.items():
        checkpoint = found.checkpoints.get(name)
        if not saved or (checkpoint and checkpoint.stream != saved.metadata.stream):
            continue
        # A state that has the cursor's last batch also knows of the snapshots that were requested since.
        if name in saved.pending and point.seq <= saved.metadata.end:
            points[name] = point._replace(pending=point.pending.joined(saved.pending[name]))
    return KnownPoints(points, list(records.values()))

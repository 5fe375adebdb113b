"""Verifies one destination, repairs it if that is wanted, and gives the verdict."""

import logging
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import capabilities_of
from tailrace.actors.source.chunks import ChunkReader
from tailrace.actors.store import admin
from tailrace.actors.store.location import locate
from tailrace.protocol.errors import TailraceError, command
from tailrace.protocol.plural import counted
from tailrace.verify.chain import HandlerChain
from tailrace.verify.comparison import Comparison, readable_writer
from tailrace.verify.direct_repair import DirectRepair
from tailrace.verify.groups import TableGroup
from tailrace.verify.progress import DestinationProgress
from tailrace.verify.requests import is_only_added_to, requests_for, why_no_snapshot
from tailrace.verify.stream import DestinationStream
from tailrace.verify.table_check import Difference, TableResult

logger = logging.getLogger(__name__)

_WITHOUT_STREAM = "To have verify write the rows itself, run this command again after: "


class VerifyOptions(NamedTuple):
    """What the command was asked to do."""

    config: PipelineConfig
    patterns: str
    """The tables to compare."""
    is_narrowed: bool
    """The patterns come from the command line, so the stream may capture more."""
    timeout: float
    repair: bool


class DestinationVerifier:
    """Verifies the destination at `url`, and passes each difference to `report` once."""

    def __init__(
        self,
        options: VerifyOptions,
        chunks: ChunkReader,
        chain: HandlerChain,
        url: str,
        report: Callable[[Difference], None],
    ) -> None:
        self._options, self._chunks, self._chain, self._url, self._report = options, chunks, chain, url, report
        self._config = config = options.config
        self._place = locate(config.state).name
        self._cursor = config.cursors[config.to.index(url)]
        self._writer = readable_writer(url, config.name)
        self._results: list[tuple[TableGroup, list[TableResult]]] = []
        self._by_key: set[str] = set()
        """The tables for which the cluster was asked for single rows."""
        self._notes: list[str] = []
        """The lines of the hint that say why some differences are not repaired."""

    def run(self) -> None:
        """Raise unless the destination equals the source in the end."""
        options, writer = self._options, self._writer
        with closing(writer):
            writer.open(write=False)
            self._checkpoint = writer.read_checkpoint()
            self._stream = stream = self._find_stream()
            is_stopped = options.repair and stream is not None and not stream.is_running()
            timeout, interval = (0, 0) if is_stopped else (options.timeout, capabilities_of(self._url).commit_every)
            self._progress = DestinationProgress(writer, timeout, stream, self._cursor, interval)
            self._progress.await_deferred()
            self._comparison = comparison = Comparison(self._chunks, self._chain, writer, self._progress)
            comparison.accepts_lag = is_stopped
            comparison.is_in_doubt = bool(self._chain.skipped or (stream and stream.has_same_handlers is False))
            captured = (stream and stream.patterns) or (None if options.is_narrowed else options.patterns)
            if not (groups := comparison.groups(options.patterns, captured)):
                hint = "Give the same --tables as for tailrace run."
                raise TailraceError("no source or destination table matches.", code="verify.no_tables", hint=hint)
            for group in groups:
                self._results.append((group, results := comparison.compare(group, self._report)))
                for result in results:
                    if not result.counts.get("unverified"):
                        logger.info("Compared %r: %s.", result.label, counted(result.rows, "row"))
            if options.repair and not comparison.is_in_doubt:
                self._repair(is_stopped)
                if not is_stopped and not self._notes and self._keeps_extra_rows():
                    self._notes.append(f"No snapshot deletes merged or routed rows. {_WITHOUT_STREAM}{command('stop')}")
        self._conclude()

    def _find_stream(self) -> DestinationStream | None:
        try:
            stream = DestinationStream.find(self._config, self._checkpoint)
            if stream:
                stream.is_running()
        except TailraceError as error:
            if self._options.repair:
                raise
            logger.warning("The comparison does without the state folder: %s", error.message)
            return None
        if self._options.repair and self._checkpoint and not (stream and self._cursor in stream.metadata.cursors):
            why = f"has no cursor {self._cursor!r}" if stream else f"does not hold the stream of {self._writer.name}"
            raise TailraceError(
                f"cannot repair, because {self._place} {why}.",
                code="verify.other_stream",
                hint="Give the same --state and the same destination URL as for tailrace run.",
            )
        return stream

    # Repairs

    def _repair(self, is_stopped: bool) -> None:
        """Repair by key first. A table that still differs has keys that the stream cannot read, and is read whole."""
        for by_key in (True, False):
            before = self._results
            repaired = [
                [result for result in results if self._repair_table(group, result, is_stopped, by_key)]
                for group, results in before
            ]
            if not (results := [result for each in repaired for result in each]):
                return
            sources, targets = {name for each in results for name in each.sources}, [each.name for each in results]
            if not is_stopped and not self._progress.await_snapshots(sources, targets, requested=True):
                self._notes.append(
                    "The repair is requested, and needs no further command, but it is not advancing. "
                    f"To see what holds it up, run: {command('status')}"
                )
                return
            logger.info("Comparing again.")
            self._results = [
                (group, self._comparison.compare(group, lambda _: None) if changed else results)
                for (group, results), changed in zip(before, repaired, strict=True)
            ]
            if is_stopped:
                return

    def _repair_table(self, group: TableGroup, result: TableResult, is_stopped: bool, by_key: bool) -> bool:
        """Return whether rows were written, or a running cluster was asked for them."""
        stream, rows = self._stream, result.differing
        assert stream and self._checkpoint
        if not self._is_fed(result) or rows == [] or (not by_key and result.label not in self._by_key):
            return False
        is_written = False
        if is_stopped and rows:
            writer = readable_writer(self._url, self._config.name)
            left = DirectRepair(self._chunks, self._chain, self._comparison, stream, writer, self._checkpoint).mend(
                result
            )
            if is_written := left != rows:
                count = sum(row.rows for row in rows) - sum(row.rows for row in left or ())
                logger.info("Repaired %s of %r.", counted(count, "row"), result.label)
            if not (rows := left):
                return True
        if reason := why_no_snapshot(group, result):
            then = "" if is_stopped else f" {_WITHOUT_STREAM}{command('stop')}"
            self._notes.append(f"The stream cannot repair {result.label}, since {reason}.{then}")
            return is_written
        is_whole = not by_key or (result.stored is not None and not result.stored.is_exact)
        if not (requests := requests_for(self._cursor, self._writer, group, result, None if is_whole else rows)):
            self._notes.append(f"{result.label} needs a snapshot, for which the destination must store all its values.")
            return is_written
        for request in requests:
            is_taken = admin.submit_snapshot_request(self._config.state, request)
        if requests[0].keys:
            self._by_key.add(result.label)
        what = f"{counted(len(rows), 'row')} of" if rows and requests[0].keys else "all of"
        if is_taken:
            logger.info("Asked the cluster to read %s %r again.", what, result.label)
        else:
            self._notes.append(f"No cluster runs on {self._place}. The next run repairs {what} {result.label}.")
        return is_written or is_taken

    def _is_fed(self, result: TableResult) -> bool:
        """Return whether the stream reads a source table of this one, as far as that is known."""
        return any(not self._stream or self._stream.captures(source) for source in result.sources)

    def _keeps_extra_rows(self) -> bool:
        tables = ((group, result) for group, results in self._results for result in results)
        return any(result.counts.get("extra") and is_only_added_to(group, result) for group, result in tables)

    # The verdict

    def _conclude(self) -> None:
        results, name = [result for _, results in self._results for result in results], self._writer.name
        tables = counted(len(results), "table")
        differing = [result for result in results if result.counts]
        faulty = [result for result in differing if not result.counts.get("unverified")]
        behind = [result.label for result in results if result.is_behind]
        if faulty:
            kinds = sum((result.counts for result in differing), Counter[str]())
            found = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
            still = "still " * self._options.repair
            message = f"{name} {still}differs from the source in {len(differing)} of {tables}: {found}."
            raise TailraceError(message, code="verify.differs", hint="\n".join(self._hints(faulty)))
        if differing and self._comparison.is_in_doubt:
            raise self._doubt(f"{len(differing)} of {tables} in {name}")
        if behind:
            raise TailraceError(
                f"{name} is not advancing, and lacks later changes to {', '.join(map(repr, behind))}.",
                code="verify.not_advancing",
                hint="Start `tailrace run`, which applies them, and then verify again.",
            )
        sizes = f"tables: {len(results):,}, rows: {sum(result.rows for result in results):,}"
        if partial := sum(result.is_partial for result in results):
            logger.info(
                "%s has no fault (%s), but %s could be compared only in part.", name, sizes, counted(partial, "table")
            )
        else:
            logger.info("%s equals the source (%s).", name, sizes)

    def _hints(self, faulty: Sequence[TableResult]) -> list[str]:
        hints = list(dict.fromkeys(self._notes))
        origin = self._stream.metadata.origin if self._stream else self._config.origin()
        if origin["snapshot"] == "never" and any(result.counts.get("missing") for result in faulty):
            hints.append("The stream took no snapshot, so rows that have not changed since it began are missing.")
        if not self._options.repair and any(self._is_fed(result) and result.differing != [] for result in faulty):
            hints.append("To repair what differs, run the same command with --repair.")
        if left_out := [result.label for result in faulty if result.sources and not self._is_fed(result)]:
            hints.append(f"The stream does not capture {', '.join(left_out)}. Give the same --tables as for the run.")
        if any(result.counts.get("unstorable") for result in faulty):
            hints.append("For the values that the destination cannot store, see the warning above.")
        if extra := [
            result.stored for result in faulty if result.stored and not (result.sources or result.stored.revision)
        ]:
            hints.append(
                f"To drop what the source lacks, in the destination {self._writer.describe_step('drop', *extra)}"
            )
        return hints

    def _doubt(self, tables: str) -> TailraceError:
        if skipped := self._chain.skipped:
            why = f"verify did not run {'the handler' if len(skipped) == 1 else 'the handlers'} {', '.join(skipped)}"
            hint = (
                "If a handler's before() has no side effects, and its result depends only on each row, set "
                "repeatable = True in its class."
            )
        else:
            why = f"the stream in {self._place} last ran with other handlers than these settings have"
            hint = "Give the same settings as for tailrace run. If you have changed the handlers, start that run first."
        snapshot = command(f"snapshot TABLE --for {shlex.quote(self._cursor)}")
        unrepaired = "Nothing is repaired. " * self._options.repair
        return TailraceError(
            f"cannot tell whether {tables} differ from the source by mistake, because {why}.",
            code="verify.incomplete",
            hint=f"{hint}\n{unrepaired}To copy a table again anyway, run: {snapshot}",
        )

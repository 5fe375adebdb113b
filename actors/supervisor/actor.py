"""This module holds the supervisor's actor."""

import logging
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.actors.remote.gateway import GatewayEvent
from tailrace.actors.remote.pool import RemoteWorkerPool
from tailrace.actors.runtime.actor import Received, SocketActor, failure_of
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.context import REPORT_INTERVAL
from tailrace.actors.runtime.control import ControlSocket
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.process import Exited, ForkedChild, Process, ProcessSpec
from tailrace.actors.runtime.signals import STOP_SIGNALS
from tailrace.actors.sinks.registry import capabilities_of
from tailrace.actors.supervisor.control_commands import ControlCommands
from tailrace.actors.supervisor.last_run import last_run, record_end, record_start
from tailrace.actors.supervisor.ownership import Ownership
from tailrace.actors.supervisor.parking import Parking
from tailrace.actors.supervisor.process_table import ORDERED, READER, ProcessTable, WorkerPool, first_specs
from tailrace.actors.supervisor.progress import ProgressDisplay
from tailrace.actors.supervisor.ray_pool import RayFailure, RayWorkerPool
from tailrace.actors.supervisor.repairs import RepairRounds
from tailrace.actors.supervisor.restarts import RESTART_LIMIT, RestartBudgets
from tailrace.actors.supervisor.shutdown import Abandoned, Shutdown
from tailrace.actors.supervisor.stats import ClusterStats
from tailrace.actors.supervisor.status import add_destinations, status_of, why_full
from tailrace.actors.supervisor.throughput import add_throughput
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason, State

logger = logging.getLogger(__name__)

_NAME = "supervisor"
_FULL_WARNING_DELAY = 2.0
_TIERS = (("recovery",), ("store",), ("sink", "ordered", "worker"), ("reader",))
"""Each tier starts once the earlier ones run, so that nothing is read before every stage can take it."""


class Supervisor(SocketActor):
    """The supervisor owns the processes and the control socket. It never blocks, so it always answers.

    Each message only updates its state, and `_advance` then sends whatever messages follow from that state.
    `on_end` receives the failure that ended the cluster, or None, or `Abandoned`. A standby is a supervisor whose
    processes are ready, and which waits for `ownership`. `is_first` is false if the run had a supervisor before.
    It removes the children that it uses from `forked`.
    """

    def __init__(
        self,
        config: PipelineConfig,
        sockets: SocketFolder,
        ownership: Ownership,
        on_end: Callable[[m.Failed | Abandoned | None], object],
        *,
        is_first: bool,
        forked: dict[ProcessSpec, ForkedChild] | None = None,
    ) -> None:
        super().__init__(None)
        self._config = config
        self._sockets = sockets
        self._on_end = on_end
        self._ownership = ownership
        self._is_first = is_first
        self._forked = forked or {}
        self._abandoned: Abandoned | None = None
        self._budgets = RestartBudgets()
        self._progress = m.Progress()
        self._stats = ClusterStats()
        self._registry = ActorRegistry(lambda notice: self._control.publish(notice))
        self._processes = ProcessTable(self._launch, self._registry)
        self._parking = Parking(config, self._processes, self._registry)
        writes_stdout = any(capabilities_of(destination).writes_stdout for destination in config.to)
        self._display = ProgressDisplay(shares_terminal=writes_stdout and os.isatty(1))
        self._ends_by_itself = config.until_end or not config.reads_server
        self._epoch = 1
        self._state = State.STOPPED
        self._announced = False
        self._has_started = False
        self._why_full = ""
        self._shutdown: Shutdown | None = None
        self._failure: m.Failed | None = None

    def prepare(self) -> None:
        # Children inherit the mask, so no signal can end one before it has set its own handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        self._ownership.attach(self.actor_ref.tell)
        self._channel = self.listen(Channel.bind(self._sockets.supervisor))
        self._remotes = RemoteWorkerPool(self._config, self._sockets, self._registry, self.actor_ref.tell)
        self._workers = (
            RayWorkerPool(self._config, self._processes, self._remotes, self.actor_ref.tell)
            if self._config.ray
            else WorkerPool(self._config, self._processes)
        )
        notify = partial(self._registry.notify, _NAME, _NAME)
        self._commands = ControlCommands(
            self._config, self._processes, self._workers, self._parking, notify, lambda: self._progress
        )
        finish = partial(self._begin_shutdown, Reason.FINISHED)
        self._repairs = RepairRounds(self._config, self._processes, partial(self._read_again, is_restart=False), finish)
        stop = partial(self._begin_shutdown, Reason.STOPPED)
        commands: dict[str, Callable[..., object]] = {"status": self._status, "stop": stop, **self._commands.commands}
        self._control: ControlSocket = ControlSocket(self.listen(Channel.bind(self._sockets.control)), commands)
        self._set_state(State.STOPPED)
        self.alarm(REPORT_INTERVAL, "check")
        self._advance()

    def _spawn_all(self) -> None:
        self._processes.spawn(READER)
        for _ in range(self._config.workers):
            self._workers.add()
        for spec in first_specs(self._config):
            if spec not in self._processes.current:
                self._processes.spawn(spec)

    def fail(self, error: BaseException) -> None:
        self._failed = True
        self._processes.kill()
        self._failure = self._failure or failure_of(error)
        self._release(Reason.FAILED)
        self._on_end(self._failure)

    def handle(self, message: Any) -> None:
        # After a freeze, any report may be a mere consequence of the lost lease, so this comes first.
        if not self._abandoned and (loss := self._ownership.loss()):
            self._abandon(Abandoned(loss))
        match message:
            case Received(request, channel, peer) if channel is not self._channel:
                was_paused = self._commands.paused
                self._control.answer(request, peer)
                if self._commands.paused != was_paused:
                    self._ownership.publish(self._status, at_once=True)
            case Received(report, _, peer):
                if (process := self._processes.by_peer.get(peer)) and not process.ended:
                    self._on_report(process, report)
            case GatewayEvent() | RayFailure() | "full" if self._abandoned:
                pass
            case GatewayEvent() if received := self._remotes.handle(message):
                self._on_remote_report(*received)
            case RayFailure() if isinstance(self._workers, RayWorkerPool) and not self._shutdown:
                if self._workers.is_fatal(message):
                    self._halt(message.failure)
            case Exited(process):
                if not process.ended:
                    self._replace(process, process.exit_description, hung=False)
                self._processes.reap(process)
            case "check" if not self._abandoned:
                for process in list(self._processes.current.values()):
                    if not process.ended and (how := process.check_hang(self._config.handler_timeout)):
                        self._replace(process, how, hung=True)
                self._ownership.publish(self._status)
                self.alarm(REPORT_INTERVAL, "check")
            case "full":
                self._on_full()
            case "signal":
                if self._shutdown and self._shutdown.reason is not Reason.FINISHED:
                    self._shutdown.forced = True
                else:
                    logger.info("Stopping. A second signal ends the run at once.")
                self._begin_shutdown(Reason.STOPPED)
            case "kill":
                self._processes.kill()
        if not self._abandoned and (seconds := self._ownership.seconds_left) is not None:
            self.alarm(seconds, "lease")
        self._advance()

    def _on_report(self, process: Process, report: m.Message) -> None:
        role = process.spec.role
        match report:
            case m.StatusReport(stats):
                process.record_stats(stats)
                self._stats.record(process.spec.name, stats, time.monotonic())
                if role == "reader":
                    self._display.show(stats.get("snapshot"))
            case m.Progress():
                self._on_progress(report)
            case m.Ready(ordered) if (
                process.provisional and self._chain_is_known and ordered != (ORDERED in self._processes.current)
            ):
                text = "its handlers differ from those of the other workers in `ordered`."
                hint = "Restart the cluster, so that all workers load the same code."
                self._workers.abandon(process, m.Failed(text, code="worker.handlers_differ", hint=hint))
            case m.Ready(ordered):
                process.ready = True
                if ordered and ORDERED not in self._processes.current and not self._shutdown:
                    self._processes.spawn(ORDERED)
            case m.Started():
                process.started, process.provisional = True, False
                if not self._parking.is_retry(process):
                    self._processes.record(process, State.RUNNING)
            case m.Transition(actor, actor_role, state):
                self._registry.record(actor, actor_role, state, process.pid)
            case m.Completed(actor, reason):
                self._registry.complete(actor, "reader", reason)
                self._repairs.on_completed(process, report)
            case m.DestinationOpened():
                process.opened = True
            case m.Synced():
                process.on_synced()
            case m.Sealed() if self._shutdown:
                self._shutdown.sealed = report
                for each in (*self._processes.with_role("sink"), process):
                    if each.started and not self._parking.is_retry(each):
                        self._processes.record(each, State.STOPPING)
            case m.Done(reason):
                process.request_exit()
                if role == "sink" and reason is Reason.FINISHED:
                    self._parking.unpark(process)
                self._processes.record(process, State.STOPPED)
                if role == "sink" and reason is Reason.STOPPED:
                    self._on_output_closed(process.spec.name)
                elif role == "reader" and reason is Reason.FINISHED and not self._shutdown:
                    self._repairs.on_finished(process)
                elif role == "reader":
                    self._begin_shutdown(reason)
            case m.Failed() if self._ownership.is_in_doubt(report):
                self._abandon(Abandoned(report))
            case m.Failed() if process.provisional:
                self._workers.abandon(process, report)
            case m.Failed():
                # Readers and workers can still deliver the batches before the failure.
                if role in ("recovery", "store", "sink") or not process.ready:
                    process.request_exit()
                self._on_failed(process, report)

    def _on_failed(self, process: Process, failure: m.Failed) -> None:
        """Halt, unless the process is a sink and the cluster can go on without its destination."""
        if process.spec.role != "sink":
            self._halt(failure)
            return
        fails_start = not self._has_started and ((failure.usage and self._is_first) or not self._progress.position)
        is_needed = fails_start or self._is_stopping or not self._parking.others_work(process.spec.name, self._progress)
        # The run that has fenced this one probably writes to its other destinations too, and not all of them fence.
        if failure.code == "destination.fenced" or (is_needed and not self._parking.is_retry(process)):
            self._halt(failure._replace(seq=None))
        else:
            self._parking.park(process, failure)

    def _on_full(self) -> None:
        """A run that must end by itself cannot wait for a parked destination to make room."""
        if self._ends_by_itself and (failure := self._parking.blocking_failure(self._progress)):
            self._halt(failure)
        elif (why := why_full(self._progress, self._parking.parked)) != self._why_full:
            self._why_full = why
            logger.warning("%s", why)

    @property
    def _chain_is_known(self) -> bool:
        """Some process has loaded the handlers. Under `--workers 0` that may not have happened yet."""
        return self._announced and bool(self._config.workers or ORDERED in self._processes.current)

    def _on_remote_report(self, name: str, report: m.Message) -> None:
        """A lost connection raises the epoch as a crash does. It may recur freely, so it spends no restart budget."""
        match report:
            case m.StatusReport(stats):
                self._stats.record(name, stats, time.monotonic())
            case m.Ready(ordered=True) if ORDERED not in self._processes.current and not self._shutdown:
                self._processes.spawn(ORDERED)
            case m.Failed():
                self._halt(report._replace(text=f"on {name}, {report.text}"))
            case m.Bye():
                self._stats.restarted("worker")
                if (reader := self._processes.current[READER]).start_sent and not (reader.ended and self._shutdown):
                    self._read_again(is_restart=True)

    def _read_again(self, *, is_restart: bool) -> None:
        """End the reader. Unless the cluster is stopping, start another in a new epoch, from the durable position."""
        reader = self._processes.current[READER]
        reader.kill()
        self._registry.record_exit(reader.pid)
        if not self._shutdown:
            self._epoch += 1
            self._processes.spawn(READER, is_restart=is_restart)

    def _on_output_closed(self, name: str) -> None:
        """A sink stops by itself when its output is closed, as under `| head`."""
        promised = self._ends_by_itself and len(self._config.to) + len(self._config.consumer) > 1
        if promised and (self._shutdown is None or self._shutdown.reason is Reason.FINISHED):
            text = f"the output {name!r} was closed, which ended the run before the other destinations had everything."
            hint = "Run the same command again. It resumes with nothing lost."
            self._halt(m.Failed(text, code="file.output_closed", hint=hint))
        self._begin_shutdown(Reason.STOPPED)

    def _on_progress(self, progress: m.Progress) -> None:
        before, self._progress = self._progress, progress
        if progress.full:
            self.alarm(_FULL_WARNING_DELAY, "full")
        else:
            self.cancel("full")
        self._budgets.refill(before, progress)

    def _launch(self, spec: ProcessSpec, restarts: int) -> Process:
        self._sockets.restore()
        # The run has passed its checks once, so the processes of a later supervisor do not end it for an outage.
        tell, restarted = self.actor_ref.tell, not self._is_first
        forked = self._forked.pop(spec, None)
        return Process(
            spec, self._config, self._sockets, self._channel, tell, restarts, restarted=restarted, forked=forked
        )

    def _abandon(self, abandoned: Abandoned) -> None:
        """Kill every process. A shutdown would let them write, and nothing that is durable depends on one."""
        self._abandoned, self._commands.stopping = abandoned, True
        self._processes.kill()

    def _replace(self, process: Process, how: str, *, hung: bool) -> None:
        """Recover from a crash or a hang with a new process, and a new epoch that starts at the durable position."""
        spec, shutdown = process.spec, self._shutdown
        for each in (process, *(self._processes.with_role("reader") if spec.role != "sink" else ())):
            each.kill()
            self._registry.record_exit(each.pid)
        if shutdown and (shutdown.reason is not Reason.FINISHED or spec.role not in ("store", "sink")):
            if shutdown.reason is Reason.FINISHED:
                text = f"the process {spec.name!r} {how} at the end of the run, so a handler may miss its last calls."
                hint = "Run the same command again to deliver the rest. Everything that was read is stored."
                self._halt(m.Failed(text, code="cluster.process_lost", hint=hint))
            else:
                logger.warning("The process %r %s while the cluster was stopping.", spec.name, how)
            return
        if self._parking.is_retry(process) and (known := self._parking.parked[spec.name].failure).code == RESTART_LIMIT:
            self._parking.park(process, known)
            return
        if failure := self._budgets.spend(spec, how, self._progress, hung=hung):
            self._on_failed(process, failure)
            return
        action = "The other workers take its batches." if process.draining else "Restarting it."
        logger.warning("The process %r (%d) %s. %s", spec.name, process.pid, how, action)
        self._registry.notify(spec.name, spec.role, "restart", how)
        self._stats.restarted(spec.role)
        if not process.draining:
            self._processes.spawn(spec).provisional = process.provisional
        if shutdown and spec.role == "store":
            shutdown.sealed = None
        elif not shutdown and spec.role != "sink":
            self._epoch += 1
            if spec != READER:
                self._processes.spawn(READER)

    def _halt(self, failure: m.Failed) -> None:
        """Shut down with a failure. The first one is reported, unless a later one concerns an earlier batch."""
        known = self._failure
        if known is None or (failure.seq is not None and known.seq is not None and failure.seq < known.seq):
            self._failure = failure
        self._begin_shutdown(Reason.FAILED)
        if self._shutdown and failure.seq is not None:
            through = self._shutdown.through
            self._shutdown.through = failure.seq - 1 if through is None else min(through, failure.seq - 1)

    def _begin_shutdown(self, reason: Reason) -> None:
        if self._shutdown is None:
            self._shutdown = Shutdown(reason, self._processes, self._remotes, self._config)
            self._commands.stopping = True
            if self._state is State.RUNNING:
                self._set_state(State.STOPPING)
        elif reason is Reason.FAILED or self._shutdown.reason is Reason.FINISHED:
            self._shutdown.reason = reason

    def _set_state(self, state: State) -> None:
        self._state = state
        self._registry.record(_NAME, _NAME, state, os.getpid())

    def _advance(self) -> None:
        if self._abandoned:
            if not self._processes.by_peer:
                self._end_abandoned(self._abandoned)
            return
        if READER not in self._processes.current and not self._shutdown:
            if not self._ownership.is_reachable:
                return
            self._spawn_all()
        self._parking.advance(self._progress, may_retry=self._shutdown is None)
        if self._shutdown is None or self._shutdown.reason is Reason.FINISHED:
            try:
                self._start_tiers()
            except TailraceError as error:
                self._halt(failure_of(error))
        if self._shutdown is None:
            workers = (*self._processes.with_role("worker"), *self._remotes.workers)
            self._repairs.advance(self._progress, [worker for worker in workers if worker.started])
        if self._shutdown is None:
            self._workers.advance(self._epoch)
            needed = (*self._processes.with_role("store"), *self._processes.with_role("ordered"))
            self._remotes.advance(self._epoch, may_start=all(process.started for process in needed))
        elif self._shutdown.advance(self._epoch, self._progress):
            self.alarm(5, "kill")
            if not self._processes.by_peer:
                self._end(self._shutdown.reason)

    def _start_tiers(self) -> None:
        if not self._announced:
            # Nothing is written until every process has checked what it can.
            if not all(process.ready or process.draining for process in self._processes.current.values()):
                return
            if not self._ownership.acquire(self._status):
                return
            if self._ownership.is_paused:
                self._commands.pause(paused=True)
        for tier in _TIERS:
            processes = [process for role in tier for process in self._processes.with_role(role)]
            for process in processes:
                if process.ready and not process.start_sent:
                    process.start_sent = True
                    process.send_once(m.Start(self._epoch, self._commands.paused, self._ownership.lease))
            if not self._announced:
                self._ownership.announce(self._sockets)
                self._announced = True
            if not all(process.started or self._parking.is_retry(process) for process in processes):
                return
        if self._state is State.STOPPED and not self._shutdown:
            self._has_started = True
            record_start(self._ownership)
            self._set_state(State.RUNNING)
            self._ownership.publish(self._status, at_once=True)

    def _status(self) -> dict[str, Any]:
        status = status_of(self._state, self._progress, self._registry.entries.values(), self._config.store_size)
        status |= {"paused": self._commands.paused, "workers": self._workers.stats()}
        if reader := self._processes.current.get(READER):
            status |= {name: reader.stats.get(name) for name in ("source", "snapshot")}
        status |= self._ownership.status()
        add_destinations(status, self._processes, self._parking)
        status["remote_workers"] = self._remotes.stats()
        status["last_run"] = None if self._has_started else last_run(self._ownership)
        add_throughput(status, [*self._processes.current.values(), *self._remotes.workers], self._stats)
        return status

    def _end(self, reason: Reason) -> None:
        self._failed = True
        self._display.show(None)
        self._remotes.close()
        for name, parked in self._parking.parked.items():
            logger.warning("The run ends with %r still parked: %s", name, parked.failure.text)
            if reason is Reason.FINISHED:
                reason, self._failure = Reason.FAILED, parked.failure
        self._registry.complete_readers(reason)
        self._set_state(State.STOPPED)
        if self._progress.position and not self._failure:
            logger.info("%s at %s.", reason.capitalize(), self._progress.position)
        # A client that receives the completion may start the next run at once.
        self._release(reason)
        self._registry.complete(_NAME, _NAME, reason)
        self._control.close()
        self._on_end(self._failure)

    def _end_abandoned(self, abandoned: Abandoned) -> None:
        self._failed = True
        self._display.show(None)
        self._remotes.close(starts_over=not self._is_stopping)
        self._workers.close()
        self._on_end(abandoned._replace(is_stopping=self._is_stopping, halt=self._failure))

    def on_stop(self) -> None:
        self.actor_inbox.close()

    @property
    def _is_stopping(self) -> bool:
        """The run is ending because of a request or a failure, and not because it has finished."""
        return self._shutdown is not None and self._shutdown.reason is not Reason.FINISHED

    def _release(self, reason: Reason) -> None:
        if self._ownership.is_held:
            parked = {name: each.failure for name, each in self._parking.parked.items()}
            record_end(self._ownership, reason, self._failure, has_started=self._has_started, parked=parked)
        self._ownership.release()

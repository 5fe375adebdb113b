"""The supervisor's actor."""

import logging
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.actors.remote.gateway import News
from tailrace.actors.remote.members import Remotes
from tailrace.actors.runtime.actor import Received, SocketActor, failure_of
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.context import REPORT_INTERVAL
from tailrace.actors.runtime.control import ControlSocket
from tailrace.actors.runtime.folders import SocketFolder, StateFolder
from tailrace.actors.runtime.process import Exited, Process, ProcessSpec
from tailrace.actors.runtime.restart_budget import RESTARTS, RestartBudget
from tailrace.actors.runtime.signals import STOP_SIGNALS
from tailrace.actors.sinks.registry import cursor_of, is_standard_output
from tailrace.actors.supervisor.control_commands import ControlCommands
from tailrace.actors.supervisor.last_run import last_run, record_end, record_start
from tailrace.actors.supervisor.process_table import ORDERED, READER, ProcessTable
from tailrace.actors.supervisor.progress import ProgressDisplay
from tailrace.actors.supervisor.ray_pool import RayFailure, RayWorkerPool
from tailrace.actors.supervisor.scaling import Scaling
from tailrace.actors.supervisor.shutdown import Shutdown
from tailrace.actors.supervisor.stats import ClusterStats
from tailrace.actors.supervisor.status import status_of, why_full
from tailrace.actors.supervisor.throughput import add_pace
from tailrace.protocol import messages as m
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.lifecycle import Reason, State
from tailrace.protocol.state.store_metadata import owner_of

logger = logging.getLogger(__name__)

_NAME = "supervisor"
_FULL_FOR = 2.0
_TIERS = (("store",), ("sink", "ordered", "worker"), ("reader",))
"""Each starts when those before it run, so that nothing is read before all can take it."""


class Supervisor(SocketActor):
    """Owns the processes, the state folder's lock and the control socket. It never waits, so it always answers.

    Each message only updates what is known; `_advance()` then gives whatever orders follow from that.
    `on_end` gets the failure that ended the cluster, or None.
    """

    def __init__(
        self, config: PipelineConfig, sockets: SocketFolder, on_end: Callable[[m.Failed | None], object]
    ) -> None:
        super().__init__(None)
        self._config = config
        self._sockets = sockets
        self._on_end = on_end
        self._folder = StateFolder(config.state)
        self._budgets: defaultdict[str, RestartBudget] = defaultdict(RestartBudget)
        self._progress = m.Progress()
        self._figures = ClusterStats()
        self._display = ProgressDisplay(shares_terminal=any(map(is_standard_output, config.to)) and os.isatty(1))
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
        if self._folder.exists():
            self._folder.lock()
        self._channel = self.listen(Channel.bind(self._sockets.supervisor))
        self._registry = ActorRegistry(lambda notice: self._control.publish(notice))
        self._remotes = Remotes(self._config, self._sockets, self._registry, self.actor_ref.tell)
        self._processes = ProcessTable(self._launch, self._registry)
        self._scaling = (
            RayWorkerPool(self._config, self._processes, self._remotes, self.actor_ref.tell)
            if self._config.ray
            else Scaling(self._processes, fewest=0 if self._config.listen else 1)
        )
        self._steering = ControlCommands(
            self._config, self._processes, self._scaling, partial(self._registry.notify, _NAME, _NAME)
        )
        commands = {"status": self._status, "stop": lambda: self._wind_down(Reason.STOPPED), **self._steering.commands}
        self._control: ControlSocket = ControlSocket(self.listen(Channel.bind(self._sockets.control)), commands)
        self._registry.record(_NAME, _NAME, self._state, os.getpid())
        self._processes.spawn(READER)
        for _ in range(self._config.workers):
            self._scaling.add()
        sinks = [
            ProcessSpec("sink", cursor_of(destination, self._folder), destination) for destination in self._config.to
        ]
        for post in (ProcessSpec("store", "store"), *sinks):
            self._processes.spawn(post)
        self.alarm(REPORT_INTERVAL, "pulse")

    def fail(self, error: BaseException) -> None:
        self._broken = True
        if hasattr(self, "_processes"):
            self._processes.kill()
        self._failure = self._failure or failure_of(error)
        self._release_folder(Reason.FAILED)
        self._on_end(self._failure)

    def handle(self, message: Any) -> None:
        match message:
            case Received(request, channel, peer) if channel is not self._channel:
                self._control.answer(request, peer, self._registry.notices)
            case Received(report, _, peer):
                if (process := self._processes.processes.get(peer)) and not process.ended:
                    self._hear(process, report)
            case News() if heard := self._remotes.hear(message):
                self._hear_remote(*heard)
            case RayFailure() if isinstance(self._scaling, RayWorkerPool) and not self._shutdown:
                if text := self._scaling.hear(message):
                    self._halt(m.Failed(text))
            case Exited(process):
                if not process.ended:
                    self._replace(process, process.death, hung=False)
                self._processes.bury(process)
            case "pulse":
                for process in list(self._processes.posts.values()):
                    if not process.ended and (how := process.hang(self._config.handler_timeout)):
                        self._replace(process, how, hung=True)
                self.alarm(REPORT_INTERVAL, "pulse")
            case "full" if (why := why_full(self._progress, self._folder.flag)) != self._why_full:
                self._why_full = why
                logger.warning("%s", why)
            case "signal":
                if self._shutdown and self._shutdown.reason is not Reason.FINISHED:
                    self._shutdown.hurried = True
                else:
                    logger.info("Stopping. A second signal ends the run at once.")
                self._wind_down(Reason.STOPPED)
            case "kill":
                self._processes.kill()
        self._advance()

    def _hear(self, process: Process, report: m.Message) -> None:
        role = process.post.role
        match report:
            case m.StatusReport(figures):
                process.heard(figures)
                self._figures.hear(process.post.name, figures, time.monotonic())
                if role == "reader":
                    self._display.show(figures.get("snapshot"))
            case m.Progress():
                self._take_progress(report)
            case m.Ready(ordered) if (
                process.on_trial and self._chain_is_known and ordered != (ORDERED in self._processes.posts)
            ):
                self._scaling.give_up(
                    process, "its handlers differ from the others' in `ordered`. Restart the cluster."
                )
            case m.Ready(ordered):
                process.ready = True
                if ordered and ORDERED not in self._processes.posts and not self._shutdown:
                    self._processes.spawn(ORDERED)
            case m.Started():
                process.started, process.on_trial = True, False
                self._processes.record(process, State.RUNNING)
            case m.Transition(actor, actor_role, state):
                self._registry.record(actor, actor_role, state, process.pid)
            case m.Completed(actor, reason):
                self._registry.complete(actor, "reader", reason)
            case m.Sealed() if self._shutdown:
                self._shutdown.sealed = report
                for each in (*self._processes.holders("sink"), process):
                    if each.started:
                        self._processes.record(each, State.STOPPING)
            case m.Done(reason):
                process.dismiss()
                self._processes.record(process, State.STOPPED)
                if role == "sink" and reason is Reason.STOPPED:
                    self._lose_output(process.post.name)
                elif role == "reader":
                    self._wind_down(reason)
            case m.Failed(text) if process.on_trial:
                self._scaling.give_up(process, f"{text}\n{report.traceback}".rstrip())
            case m.Failed():
                # Readers and workers can still hand over what came before the failure.
                if role in ("store", "sink") or not process.ready:
                    process.dismiss()
                self._halt(report)

    @property
    def _chain_is_known(self) -> bool:
        """Under `--workers 0`, no process may have loaded the handlers yet."""
        return self._announced and bool(self._config.workers or ORDERED in self._processes.posts)

    def _hear_remote(self, name: str, report: m.Message) -> None:
        """A loss raises the epoch as a death does, but spends no budget: a link may be cut any number of times."""
        match report:
            case m.StatusReport(figures):
                self._figures.hear(name, figures, time.monotonic())
            case m.Ready(ordered=True) if ORDERED not in self._processes.posts and not self._shutdown:
                self._processes.spawn(ORDERED)
            case m.Failed():
                self._halt(report._replace(text=f"on {name}, {report.text}"))
            case m.Bye():
                self._figures.restarted("worker")
                for reader in self._processes.holders("reader"):
                    if reader.called:
                        reader.kill()
                        self._registry.lose(reader.pid)
                        if not self._shutdown:
                            self._epoch += 1
                            self._processes.spawn(READER)

    def _lose_output(self, name: str) -> None:
        """A sink that stops unasked has lost its reader, as under `| head`."""
        config = self._config
        promised = (config.until_end or not config.reads_server) and len(config.to) + len(config.consumer) > 1
        if promised and (self._shutdown is None or self._shutdown.reason is Reason.FINISHED):
            text = f"the output {name!r} was closed, which ended the run before the other destinations had it all."
            self._halt(m.Failed(f"{text}\nRun the same command again: it resumes with nothing lost."))
        self._wind_down(Reason.STOPPED)

    def _take_progress(self, progress: m.Progress) -> None:
        before, self._progress = self._progress, progress
        if progress.full:
            self.alarm(_FULL_FOR, "full")
        else:
            self.cancel("full")
        if progress.advances > before.advances:
            self._budgets[""].refill()
        for name, seq in progress.cursors.items():
            if seq > before.cursors.get(name, seq) and owner_of(name) in self._budgets:
                self._budgets[owner_of(name)].refill()

    def _launch(self, post: ProcessSpec, restarts: int) -> Process:
        self._sockets.restore()
        return Process(post, self._config, self._sockets, self._channel, self.actor_ref, restarts)

    def _replace(self, process: Process, how: str, *, hung: bool) -> None:
        """The one way to recover: a new process, and a new epoch that starts from the durable position."""
        post, shutdown = process.post, self._shutdown
        for each in (process, *(self._processes.holders("reader") if post.role != "sink" else ())):
            each.kill()
            self._registry.lose(each.pid)
        if shutdown and (shutdown.reason is not Reason.FINISHED or post.role not in ("store", "sink")):
            text = f"the process {post.name!r} {how} at the run's end, so a handler's last calls may be missed."
            if shutdown.reason is Reason.FINISHED:
                self._halt(m.Failed(f"{text}\nAll that was read is stored. The same command delivers the rest."))
            else:
                logger.warning("The process %r %s while the cluster was stopping.", post.name, how)
            return
        if not self._budgets[post.name if post.role == "sink" else ""].spend(time.monotonic(), hung=hung):
            where = f"after {self._progress.position}" if self._progress.position else "at the stream's start"
            text = (
                f"the process {post.name!r} {how}, and {RESTARTS} restarts brought no progress {where}.\n"
                "Look for the cause in a handler's code, or in the system's log (out of memory). "
                "The same command then resumes with nothing lost."
            )
            self._halt(m.Failed(text))
            return
        hint = "The others take its batches." if process.leaving else "Restarting it."
        logger.warning("The process %r (%d) %s. %s", post.name, process.pid, how, hint)
        self._registry.notify(post.name, post.role, "restart", how)
        self._figures.restarted(post.role)
        if not process.leaving:
            self._processes.spawn(post).on_trial = process.on_trial
        if shutdown and post.role == "store":
            shutdown.sealed = None
        elif not shutdown and post.role != "sink":
            self._epoch += 1
            if post != READER:
                self._processes.spawn(READER)

    def _halt(self, failure: m.Failed) -> None:
        """The first failure is the one reported, unless a later one concerns an earlier batch."""
        known = self._failure
        if known is None or (failure.seq is not None and known.seq is not None and failure.seq < known.seq):
            self._failure = failure
        self._wind_down(Reason.FAILED)
        if self._shutdown and failure.seq is not None:
            through = self._shutdown.through
            self._shutdown.through = failure.seq - 1 if through is None else min(through, failure.seq - 1)

    def _wind_down(self, reason: Reason) -> None:
        if self._shutdown is None:
            self._shutdown = Shutdown(reason, self._processes.holders, self._remotes, self._config.consumer)
            self._steering.stopping = True
            if self._state is State.RUNNING:
                self._move(State.STOPPING)
        elif reason is Reason.FAILED or self._shutdown.reason is Reason.FINISHED:
            self._shutdown.reason = reason

    def _move(self, state: State) -> None:
        self._state = state
        self._registry.record(_NAME, _NAME, state, os.getpid())

    def _advance(self) -> None:
        if self._shutdown is None or self._shutdown.reason is Reason.FINISHED:
            try:
                self._start_tiers()
            except TailraceError as error:
                self._halt(failure_of(error))
        if self._shutdown is None:
            self._scaling.advance(self._epoch)
            needed = (*self._processes.holders("store"), *self._processes.holders("ordered"))
            self._remotes.advance(self._epoch, may_start=all(process.started for process in needed))
        elif self._shutdown.advance(self._epoch, self._progress):
            self.alarm(5, "kill")
            if not self._processes.processes:
                self._end(self._shutdown.reason)

    def _start_tiers(self) -> None:
        if not self._announced:
            # Nothing is written until every process has checked what it can.
            if not all(process.ready or process.leaving for process in self._processes.posts.values()):
                return
            self._folder.lock()
        for tier in _TIERS:
            processes = [process for role in tier for process in self._processes.holders(role)]
            for process in processes:
                if process.ready and not process.called:
                    process.called = True
                    process.order(m.Start(self._epoch, self._steering.paused))
            if not self._announced:
                self._folder.announce(self._sockets)
                self._announced = True
            if not all(process.started for process in processes):
                return
        if self._state is State.STOPPED and not self._shutdown:
            self._has_started = True
            record_start(self._folder)
            self._move(State.RUNNING)

    def _status(self) -> dict[str, Any]:
        status = status_of(self._state, self._progress, self._registry.entries.values(), self._config.store_size)
        sinks = {post.name: process for post, process in self._processes.posts.items() if post.role == "sink"}
        for cursor in status["cursors"]:
            if cursor["name"] in sinks and (outage := sinks[cursor["name"]].figures.get("unavailable")):
                cursor["unavailable"] = outage
        status |= {"paused": self._steering.paused, "workers": self._scaling.figures()}
        status |= {name: self._processes.posts[READER].figures.get(name) for name in ("source", "snapshot")}
        status["remote_workers"] = self._remotes.figures()
        status["last_run"] = None if self._has_started else last_run(self._folder)
        add_pace(status, [*self._processes.posts.values(), *self._remotes.members], self._figures)
        return status

    def _end(self, reason: Reason) -> None:
        self._broken = True
        self._display.show(None)
        self._remotes.close()
        self._registry.complete_readers(reason)
        self._move(State.STOPPED)
        if self._progress.position and not self._failure:
            logger.info("%s at %s.", reason.capitalize(), self._progress.position)
        # Whoever hears of the completion may start the next run at once.
        self._release_folder(reason)
        self._registry.complete(_NAME, _NAME, reason)
        self._control.close()
        self._on_end(self._failure)

    def _release_folder(self, reason: Reason) -> None:
        if self._folder.holds_lock:
            record_end(self._folder, reason, self._failure, has_started=self._has_started)
            self._folder.unlock()

"""Kills, freezes and cuts off three runs that share a state database, and checks PostgreSQL, Kafka and Redis.

    python -m tests.support.takeovers --state postgresql --faults 500 --seed 1 [--lease 2s]

Each run has a machine of its own (`machines`), and the source is written all the time (`takeover_checks`). The seed
decides the writes and the faults. Where a fault lands is up to the machine. Clean stops come on top of `--faults`.

A takeover's time runs from the fault until all three destinations have a row that was committed after the new holder
took the lease. It is taken when a standby was ready, and the new holder met no fault of its own. The runs share this
machine's CPU, so a run that starts slows a takeover. With `--timing`, every fault needs a takeover, and both standbys
are ready before it.
"""

import argparse
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from tailrace import Control, TailraceError
from tailrace.actors.runtime.control import ask
from tailrace.actors.store.location import locate
from tailrace.actors.store.shared.lease import Lease
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.messages import Command
from tests.support import kafka, postgres, servers
from tests.support.machines import IsolatedMachine
from tests.support.redis import Redis
from tests.support.states import StateServer
from tests.support.takeover_checks import SNAPSHOTTED, KafkaCheck, PostgresCheck, RedisCheck, Writes

LASTING = ("kill", "power loss", "freeze", "frozen supervisor", "cut off", "cut from the state", "clean stop")
"""These faults of the holder last until another run has the lease."""
BRIEF = (
    *("freeze", "cut off", "cut from the state", "cut from the source", "cut from the destinations"),
    *("outage of the state", "frozen standby"),
)
"""These end after a random time of up to about one lease, so that some end just as the lease does."""
_CUT_LINKS = {
    "cut off": (),
    "cut from the state": ("state",),
    "cut from the source": ("source",),
    "cut from the destinations": ("destinations",),
}
_PATIENCE = 120
_SNAPSHOT_RATE = 100


class Takeovers:
    """One stream, its three runs, and their faults. `with` starts the runs, in subfolders of `folder`."""

    def __init__(self, folder, db, state, broker, seed, lease, *, timing=False):
        self._folder, self._state, self._broker, self._timing = folder, state, broker, timing
        self._url = f"{state.url}?lease={lease}"
        self._chance = random.Random(seed)
        self.writes = Writes(db, seed)
        self._deck, self._timeline = [], [("the start", time.monotonic())]
        self._repairs = {}
        """For each machine that has a fault, when the fault ends and the function that ends it."""
        self.faults, self.times = Counter(), defaultdict(list)
        self.snapshots = self.faults_in_snapshots = 0

    def __enter__(self):
        with ExitStack() as stack:
            writes = self.writes
            self._replica = PostgresCheck(stack, writes)
            redis = stack.enter_context(Redis("--appendfsync", "no"))
            self.checks = [self._replica, KafkaCheck(stack, writes, self._broker), RedisCheck(writes, redis)]
            self._lease = stack.enter_context(closing(Lease(StateUrl.parse(self._url))))
            links = {"state": [self._state.server], "source": [writes.db.server]}
            links["destinations"] = [check.server for check in self.checks]
            arguments = [writes.db.url, "--state", self._url, "--workers", 1, "--snapshot", "never"]
            arguments += ["--snapshot-rate", _SNAPSHOT_RATE, *(f"--to={check.url}" for check in self.checks)]
            self._machines = [
                stack.enter_context(IsolatedMachine(self._folder / name, links, arguments)) for name in "abc"
            ]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def fault_count(self):
        return self.faults.total() - self.faults["clean stop"]

    def run(self, faults, report=lambda _: None):
        self._writer = None
        self._await("the stream's start", lambda: (status := self._status()) and status["position"])
        with ThreadPoolExecutor(1) as pool:
            stopping = threading.Event()
            self._writer = pool.submit(self.writes.write_until, stopping)
            try:
                self._await_flow()
                while self.fault_count < faults:
                    self._next_fault()
                    report(self._last_fault())
            except BaseException:
                self._stack.close()  # A frozen run may have a lock that the writes wait for.
                raise
            finally:
                stopping.set()
            self._await("the end of the faults", lambda: not self._repairs)
        self._await("the end of the snapshots", self._is_settled)
        self._await_flow()
        self.generation = self._lease.read().generation
        for check in self.checks:
            check.check()
        for log in self._folder.glob("*/run-*.err"):
            assert "Traceback" not in log.read_text(), f"{log}:\n{log.read_text()}"

    # Waiting, during which faults end when they are due

    def _await(self, what, condition, *, reads_lease=True):
        deadline = time.monotonic() + _PATIENCE
        while True:
            for machine, (due, repair) in list(self._repairs.items()):
                if time.monotonic() >= due and repair() is not False:
                    del self._repairs[machine]
            for machine in self._healthy():
                assert machine.run.process.poll() is None, f"the run on {machine.name} ended:\n{machine.run.log}"
            if self._writer and self._writer.done():
                self._writer.result()
            with suppress(TailraceError):  # A busy machine may be too slow for it.
                if reads_lease:
                    self._seen = self._lease.read()
                if result := condition():
                    return result
            assert time.monotonic() < deadline, f"gave up waiting for {what}.\n{self._describe()}"
            time.sleep(0.05)

    def _pause(self, seconds):
        end = time.monotonic() + seconds
        self._await("a moment", lambda: time.monotonic() >= end, reads_lease=False)

    def _await_flow(self):
        probe, waiting = self.writes.probe(), list(self.checks)

        def has_arrived():
            for check in [each for each in waiting if each.has(probe)]:
                waiting.remove(check)
                self._note(check.name)
            return not waiting

        self._await(f"probe {probe}", has_arrived, reads_lease=False)

    def _note(self, event):
        self._timeline.append((event, time.monotonic()))

    def _last_fault(self):
        """Describe the latest fault, with the seconds after which each thing followed."""
        (kind, began), *rest = self._timeline
        return ", ".join((kind, *(f"{event} {at - began:.1f}" for event, at in rest)))

    def _describe(self):
        with suppress(TailraceError):
            self._seen = self._lease.read()
        logs = (f"--- {each.name}, process {each.pid}\n{each.run.log[-3000:]}" for each in self._machines)
        return "\n".join((self._last_fault(), str(self._seen._replace(status=None)), *logs))

    def _healthy(self):
        return [machine for machine in self._machines if machine not in self._repairs]

    def _holder(self):
        holder = self._seen.holder
        return next(
            (each for each in self._healthy() if holder and not holder.expired and each.pid == holder.pid), None
        )

    def _standbys(self):
        listed = {standby.pid for standby in self._seen.standbys}
        return [each for each in self._healthy() if each.pid in listed]

    def _status(self):
        return self._holder() and Control(self._url).status()

    def _is_settled(self):
        if not (status := self._status()) or status["state"] != "RUNNING":
            return False
        return not status["snapshot"] and not any(cursor.get("stale_tables") for cursor in status["cursors"])

    # Faults

    def _next_fault(self):
        """Faults are dealt from a shuffled deck, so that a short run meets many kinds."""
        chance = self._chance
        if not self._deck:
            self._deck = [partial(self._lasting, kind) for kind in LASTING]
            self._deck += [partial(self._brief, kind) for kind in BRIEF if not self._timing]
            chance.shuffle(self._deck)
        self._replica.watch()
        self.faults_in_snapshots += self._keep_a_snapshot_going()
        self.writes.wants_large = chance.random() < 0.2
        self._pause(chance.uniform(0, 0.3))
        # A fault has its own random numbers, so that the machine's timing does not change which faults follow.
        self._deck.pop()(random.Random(chance.random()))

    def _keep_a_snapshot_going(self):
        """Return whether one was under way."""
        if self._await("the holder's status", self._status)["snapshot"]:
            return True
        self.snapshots += 1
        request = Command("snapshot", {"id": f"request-{self.snapshots}", "patterns": ",".join(self._snapshotted())})
        with suppress(TailraceError):
            ask(locate(self._url).require_cluster(), request)
        return False

    def _snapshotted(self):
        return [f"{self.writes.db.name}.{table}" for table in SNAPSHOTTED]

    def _lasting(self, kind, chance):
        old = self._await("a holder and a standby", lambda: len(self._standbys()) > self._timing and self._holder())
        generation, began = self._seen.generation, time.monotonic()
        self._timeline = []
        self._count(kind, old)
        restarts_at_once = kind in ("kill", "power loss", "clean stop") and not self._timing
        self._strike(old, kind, chance, 0 if restarts_at_once else _PATIENCE)
        new = self._await(f"a takeover after: {kind}", lambda: self._seen.generation > generation and self._holder())
        self._note("lease")
        luck = 0.5 if self._timing else chance.random()
        if luck < 0.4:  # The old holder comes back while the new one opens the store and the destinations.
            self._end_fault(old, chance.uniform(0, 0.4))
        if is_double := luck > 0.85:
            self._pause(chance.uniform(0, 0.4))
            second = chance.choice(("kill", "freeze", "cut off"))
            self._count(f"{second} during a takeover", new)
            self._strike(new, second, chance, chance.uniform(0.5, 2) * self._lease.url.lease * (second != "kill"))
            self._end_fault(old, chance.uniform(0, 1))
        self._await_flow()
        if not is_double:
            self.times[kind].append(time.monotonic() - began)
        self._end_fault(old, chance.uniform(0, 0.5))

    def _brief(self, kind, chance):
        victims = [self._await("a holder", self._holder)]
        seconds = 1.2 * chance.random() ** 2 * self._lease.url.lease
        self._timeline = []
        self._count(f"brief {kind}", victims[0])
        if kind == "outage of the state":
            victims, kind = self._healthy(), "cut from the state"
        elif kind == "frozen standby":
            victims, kind = self._await("a standby", self._standbys)[:1], "freeze"
        for machine in victims:
            self._strike(machine, kind, chance, seconds)
        self._await_flow()

    def _count(self, kind, holder):
        self.faults[kind] += 1
        self._note(f"{kind} (holder {holder.name})")

    def _end_fault(self, machine, seconds):
        if machine in self._repairs:
            due, repair = self._repairs[machine]
            self._repairs[machine] = min(due, time.monotonic() + seconds), repair

    def _strike(self, machine, kind, chance, seconds):
        """Begin a fault that ends after `seconds`."""
        if kind in _CUT_LINKS:
            repair = _cut(machine.links(*_CUT_LINKS[kind]), resets=chance.random() < 0.3)
        elif kind == "freeze":
            machine.signal_all(signal.SIGSTOP)
            repair = _waking(machine, chance.choice((0, 0.3)))
        elif kind == "frozen supervisor":
            os.kill(machine.pid, signal.SIGSTOP)
            repair = _waking(machine, 0)
        else:
            for link in machine.links() if kind == "power loss" else ():
                link.mute()  # The servers keep its sessions, with their transactions and locks.
            machine.signal_all(signal.SIGTERM if kind == "clean stop" else signal.SIGKILL)
            repair = partial(_restart, machine, 0 if kind == "clean stop" else -signal.SIGKILL)
        self._repairs[machine] = time.monotonic() + seconds, repair

    def summary(self):
        lines = [f"{'Fault':<40}{'Count':>6}{'Timed':>7}{'Median':>9}{'Max':>9}"]
        for kind, count in sorted(self.faults.items()):
            lines.append(f"{kind:<40}{count:>6}")
            if times := self.times.get(kind):
                lines[-1] += f"{len(times):>7}{statistics.median(times):>7.2f} s{max(times):>7.2f} s"
        lines.append(
            f"PostgreSQL, Kafka and Redis have {len(self.writes.journal())} changes once each, in order, after "
            f"{self.fault_count} faults and {self.faults['clean stop']} clean stops. The lease was taken "
            f"{self.generation} times, and a snapshot was under way at {self.faults_in_snapshots} faults."
        )
        return "\n".join(lines)


def _cut(links, *, resets):
    """Cut the links, and return the function that mends them. Unless they are reset, what was sent arrives then."""
    for link in links:
        link.refuse() if resets else link.hold()

    def mend():
        for link in links:
            link.mend()

    return mend


def _waking(machine, head_start):
    """Return the function that wakes a run. It returns False while the supervisor's children have a head start."""
    wake_at = []

    def wake():
        if not wake_at and head_start:
            machine.wake_children()
        wake_at.append(time.monotonic() + head_start)
        if time.monotonic() < wake_at[0]:
            return False
        return machine.signal_all(signal.SIGCONT)

    return wake


def _restart(machine, status):
    if (found := machine.run.process.poll()) is None:
        return False
    assert found == status, f"the run on {machine.name} ended with {found}:\n{machine.run.log}"
    return machine.start()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--state", choices=("postgresql", "mysql", "mariadb"), default="postgresql")
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", default="5s")
    parser.add_argument("--timing", action="store_true", help="make only single takeovers, to measure them")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The servers and the runs end with this process.
    folder = Path(tempfile.mkdtemp(prefix="takeovers-"))
    print(f"The runs' logs are in {folder}, which is kept after a failure.", file=sys.stderr)
    with servers.lasting:
        state, db = state_server(options.state), servers.shared(full=True).database()
        takeovers = Takeovers(folder, db, state, kafka.shared(), options.seed, options.lease, timing=options.timing)
        with takeovers:

            def report(fault):
                print(f"{time.strftime('%X')} {takeovers.fault_count:>4} {fault}", file=sys.stderr)

            takeovers.run(options.faults, report)
            print(takeovers.summary())
    shutil.rmtree(folder)


def state_server(kind):
    """The state has a server that is no destination's, so that its link can be cut alone."""
    if kind == "postgresql":
        return StateServer(kind, servers.lasting.enter_context(postgres.Postgres()))
    return StateServer("mysql84" if kind == "mysql" else kind)


if __name__ == "__main__":
    main()

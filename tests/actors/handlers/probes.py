"""Users' handlers for a real cluster. Each notes its calls in `trace.jsonl`, in the run's folder."""

import json
import os
import time

from tailrace import Handler, Kind
from tailrace.actors.store import admin


def ids(events):
    return [row.after["id"] for row in events.rows()]


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


class A(Handler):
    """Signs each row in each hook."""

    def note(self, hook, **more):
        line = json.dumps({"who": type(self).__name__, "hook": hook, "pid": os.getpid(), **more})
        with open("trace.jsonl", "ab", buffering=0) as trace:
            trace.write(f"{line}\n".encode())

    def sign(self, hook, events):
        if rows := events.rows():
            position = admin.read_metadata(".tailrace").position
            durable = position is not None and position[:2] > (rows[-1].file, rows[-1].pos)
            self.note(hook, ids=ids(events), trail=rows[0].after["trail"], durable=durable, at=time.monotonic())
            for row in rows:
                row.after["trail"] += f"{type(self).__name__}.{hook} "
        return list(events)

    def start(self):
        self.note("start")

    def stop(self):
        self.note("stop")

    def before(self, events):
        return self.sign("before", events)

    def retry(self, events):
        return self.sign("retry", events)

    def after(self, events):
        return self.sign("after", events)


class B(A):
    pass


class Ordered(A):
    ordered = True


class HoldsFirst(A):
    """Keeps the row 1 until there is a file `go`."""

    def before(self, events):
        events = super().before(events)
        if any(event.kind is Kind.ROW and event.after["id"] == 1 for event in events):
            wait_for_file("go")
        return events


class Raises(Handler):
    """Fails on the row 2, in each hook that has a file `broken-HOOK`."""

    def check(self, hook, events):
        if 2 in ids(events) and os.path.exists(f"broken-{hook}"):
            raise LookupError("the user's own fault")
        return events

    def before(self, events):
        return self.check("before", events)

    def retry(self, events):
        return self.check("retry", events)

    def after(self, events):
        return self.check("after", events)


class OrderedRaises(Raises):
    ordered = True


class Forgets(Handler):
    def before(self, events):
        return None if events.rows() else events


class DropsAll(Handler):
    def before(self, events):
        return []


class DiesOnce(Handler):
    def before(self, events):
        if 2 in ids(events) and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(9)
        return events


class Beats(A):
    def before(self, events):
        self.note("before", heartbeats=events.summary.heartbeats)
        return events

    def after(self, events):
        self.note("after", heartbeats=events.summary.heartbeats)
        return events

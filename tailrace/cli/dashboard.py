"""The dashboard that `top` draws from a status. Names are passed as `Text`, so Rich never reads them as markup."""

# ruff: noqa: RUF001

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from tailrace.cli import text
from tailrace.protocol.position import Position

_Status = Mapping[str, Any]
_Row = Sequence[str | Text]

_SPARKS = "▁▂▃▄▅▆▇█"
_STATES = {"RUNNING": "green", "STOPPING": "yellow", "STOPPED": "dim"}
_WARNING_STYLE = "bold yellow"
_HEADER_LINES = 8
_ROLES = ("reader", "handler", "store", "sink", "supervisor")

TO_ASCII = str.maketrans(_SPARKS + "━─▶…×", "_.-~=+*##->~x")


def render_dashboard(status: _Status, lags: Sequence[float | None], width: int, height: int | None) -> RenderableType:
    """Render a status. `lags` has the lags seen so far, oldest first. With a `height`, tables are shortened to fit."""
    tables = [
        (("ACTOR", "STATE", "ROWS/S", "A BATCH", "BUSY", "RESTARTS", "MEMORY"), _actors(status["actors"])),
        (("CURSOR", "STATE", "ROWS/S", "BEHIND", "OLDEST"), [_cursor(each) for each in status["cursors"]]),
        (("SNAPSHOT", "", "ROWS", "ROWS/S", "LEFT"), _snapshots(status["snapshot"], width)),
    ]
    tables = [(head, rows) for head, rows in tables if rows]
    shown = [len(rows) for _, rows in tables]
    if height is not None:
        room = height - _HEADER_LINES - 2 * len(tables)
        if sum(shown) > room and status["actors"]:
            tables[0] = (tables[0][0], _actors(_grouped(status["actors"])))
            shown[0] = len(tables[0][1])
        while sum(shown) > room and max(shown, default=0) > 1:
            shown[shown.index(max(shown))] -= 1
    parts = [_heading(status), _pipeline(status), _bottleneck(status), _lag(status, lags, width), _store(status, width)]
    for (head, rows), count in zip(tables, shown, strict=True):
        if count < len(rows):
            rows = [*rows[: count - 1], [Text(f"and {len(rows) - count + 1:,} more", "dim")]]
        parts += [Text(), _table(head, rows)]
    return Group(*parts)


def _line(*pieces: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*pieces, no_wrap=True, overflow="ellipsis")


def _heading(status: _Status) -> RenderableType:
    source, position = status["source"], status["position"]
    state = ("PAUSED", _WARNING_STYLE) if status["paused"] else (status["state"], _STATES[status["state"]])
    if notes := text.headline_notes(status):
        state = (", ".join([state[0], *notes]), "bold red" if text.parked_destinations(status) else _WARNING_STYLE)
    where = f"  at {text.cell(Position(**position))}" if position else ""
    if source and not source["connected"]:
        return _line(("tailrace  ", "bold"), state, (f"  {text.cell(source['error'] or 'connecting')}", "red"))
    return _line(("tailrace  ", "bold"), state, f"  {text.cell(source['host'])}" if source else "", where)


def _pipeline(status: _Status) -> RenderableType:
    workers = sum(each["role"] == "worker" for each in status["processes"])
    sinks = len(status["cursors"])
    titles = {"reader": "reader", "workers": f"workers ×{workers}", "store": "store", "sink": f"cursors ×{sinks}"}
    slowest = (status["bottleneck"] or {}).get("stage")
    grid = Table.grid(expand=True)
    cells: list[RenderableType] = []
    for stage, title in titles.items():
        if cells:
            grid.add_column(width=2)
            cells.append(Text("\n─▶", "dim"))
        stats = status["stages"].get(stage, {"rows_per_second": 0, "busy": 0})
        style = _WARNING_STYLE if stage == slowest else "cyan"
        rate = _line((_count(stats["rows_per_second"]), "bold"), " rows/s")
        busy = _line(_bar(stats["busy"], 9, style), f"{stats['busy']:5.0%}")
        grid.add_column(ratio=1)
        cells.append(Panel(Group(rate, busy), title=Text(title), title_align="left", border_style=style))
    grid.add_row(*cells)
    return grid


def _bottleneck(status: _Status) -> RenderableType:
    found = status["bottleneck"]
    verdict = (text.cell(f"{found['name']} {found['why']}"), _WARNING_STYLE) if found else ("none", "dim")
    return _line("bottleneck  ", verdict)


def _lag(status: _Status, lags: Sequence[float | None], width: int) -> RenderableType:
    """Draw the lag's sparkline. Its scale is at least one second, so that a healthy stream's jitter stays flat."""
    room = max(width - 36, 1)
    recent = lags[-room:]
    peak = max(filter(None, recent), default=0.0)
    sparks = "".join(" " if lag is None else _SPARKS[round(lag / max(peak, 1.0) * 7)] for lag in recent)
    now = _seconds(status["lag_seconds"]) or "unknown"
    return _line("lag         ", (sparks.ljust(room), "cyan"), "  ", (now, "bold"), (f", peak {_seconds(peak)}", "dim"))


def _store(status: _Status, width: int) -> RenderableType:
    store = status["store"]
    share = 1.0 if store["full"] else store["bytes"] / (store["limit"] or float("inf"))
    limit = f" of {text.size(store['limit'])}" if store["limit"] else ""
    retained = f", {text.size(store['retained_bytes'])} retained" if store.get("retained_bytes") else ""
    bar = _bar(share, max(width - 36 - len(retained), 1), "red" if store["full"] else "cyan")
    held = ("full", "bold red") if store["full"] else (text.size(store["bytes"]), "bold")
    return _line("store       ", bar, "  ", held, (limit + retained, "dim"))


def _grouped(actors: Iterable[_Status]) -> list[_Status]:
    """Return one row for each handler class, and none for the supervisor, the chain or a stopped reader."""
    groups: dict[tuple[str, str], list[_Status]] = {}
    for actor in actors:
        is_hidden = actor["role"] == "reader" and (actor["name"] == "chain" or actor["state"] == "STOPPED")
        if actor["role"] != "supervisor" and not is_hidden:
            name = actor["name"].rpartition("/")[2] if actor["role"] == "handler" else actor["name"]
            groups.setdefault((actor["role"], name), []).append(actor)
    rows: list[_Status] = []
    for (_, name), group in groups.items():
        row = dict(max(group, key=lambda actor: (actor["state"] != "RUNNING", actor["busy"] or 0)))
        if len(group) > 1:
            row["name"] = f"{name} ×{len(group)}"
            for field in ("rows_per_second", "restarts", "memory_bytes"):
                row[field] = sum(actor[field] or 0 for actor in group)
        rows.append(row)
    return rows


def _actors(actors: Iterable[_Status]) -> list[_Row]:
    def sort_key(actor: _Status) -> tuple[int, int, str]:
        worker = actor["name"].rpartition("/")[0] if actor["role"] == "handler" else ""
        return _ROLES.index(actor["role"]), len(worker) if worker != "ordered" else 1 << 20, worker

    return [
        (
            text.cell(actor["name"]),
            Text(actor["state"], _STATES[actor["state"]]),
            _count(actor["rows_per_second"]),
            _seconds(actor["seconds_per_batch"] or actor["hook_seconds"]),
            "" if (busy := actor["busy"]) is None else Text(f"{busy:.0%}", _WARNING_STYLE if busy >= 0.75 else ""),
            Text(str(actor["restarts"]), "red" if actor["restarts"] else "dim"),
            text.size(actor["memory_bytes"]) if actor["memory_bytes"] else "",
        )
        for actor in sorted(actors, key=sort_key)
    ]


def _cursor(cursor: _Status) -> _Row:
    state = Text("attached", "green") if cursor["attached"] else Text("not read", "yellow")
    if outage := cursor.get("unavailable"):
        state = Text(f"down {_seconds(outage['seconds'])}", "red")
    if parked := cursor.get("parked"):
        state = Text(f"parked {_seconds(parked['seconds'])}", "bold red")
    elif not outage and (notes := text.cursor_notes(cursor)):
        state = Text(", ".join(notes), "yellow")
    rate, rows, age = (cursor.get(name) for name in ("rows_per_second", "rows_behind", "seconds_behind"))
    behind = f"{cursor['batches_behind']:,} batches" if rows is None else f"{rows:,} rows"
    return text.cell(cursor["name"]), state, _count(rate), behind, _seconds(age or None)


def _snapshots(snapshot: _Status | None, width: int) -> list[_Row]:
    if not snapshot:
        return []
    rows: list[_Row] = [
        (
            text.cell(each["table"]),
            _bar(min(each["rows"] / (each["estimate"] or float("inf")), 0.95), max(width // 4 - 5, 5), "cyan"),
            f"{each['rows']:,}" + (f" of ~{each['estimate']:,}" if (each["estimate"] or 0) > each["rows"] else ""),
            _count(each["rate"]),
            _seconds(each["seconds_left"] or None),
        )
        for each in snapshot["tables"]
    ]
    return [*rows, [Text(f"{snapshot['waiting']:,} waiting", "dim")]] if snapshot["waiting"] else rows


def _table(head: Sequence[str], rows: Iterable[_Row]) -> Table:
    table = Table(box=None, expand=True, pad_edge=False, header_style="bold")
    table.add_column(head[0], ratio=1, no_wrap=True)
    for name in head[1:]:
        table.add_column(name, justify="left" if name in ("STATE", "") else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _bar(share: float, width: int, style: str) -> Text:
    filled = min(round(share * width), width)
    return Text.assemble(("━" * filled, style), ("─" * (width - filled), "dim"))


def _count(number: float | None) -> str:
    return "" if number is None else f"{number:.1f}" if 0 < number < 10 and number % 1 else f"{number:,.0f}"


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size, threshold in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1)):
        if seconds >= threshold:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"

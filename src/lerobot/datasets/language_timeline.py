"""Answer a binding's query from language rows."""

import json
import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .language import LanguageRow, is_end_row, parse_tool_calls
from .recipe_bindings import Query

Rows = Sequence[LanguageRow]


class WithCalls(NamedTuple):
    """A row that has tool calls, each as JSON text."""

    text: str
    calls: list[str]


class Fault(NamedTuple):
    """Rows that give no answer. It is an error only where a branch needs them."""

    message: str


Value = str | WithCalls | Fault | list[str] | None
"""What a query finds: mostly a row's text. A list holds the paraphrases to choose from."""


def float32(t: Any) -> float:
    return array("f", [t])[0]


def matching(query: Query, rows: Iterable[LanguageRow]) -> list[LanguageRow]:
    """The rows that pass the query's filters."""
    _, style, role, camera, tool_name, _ = query
    return [
        row
        for row in rows
        if (style is None or row.get("style") == style)
        and (role is None or row.get("role") == role)
        and (camera is None or row.get("camera") == camera)
        and (tool_name is None or (row.get("tool_calls") and _may_call(row, tool_name)))
    ]


def tool_names(row: LanguageRow) -> tuple[str, ...]:
    return tuple(call["function"]["name"] for call in parse_tool_calls(row.get("tool_calls")))


def _may_call(row: LanguageRow, tool_name: str) -> bool:
    try:
        return tool_name in tool_names(row)
    except ValueError:
        return True  # Unreadable calls match, so that they are reported and not skipped.


class Timeline:
    """A query's answers along an episode."""

    def __init__(self, query: Query, persistent: Rows) -> None:
        self._query, style = query, query.style
        rows = [row for row in persistent if row.get("style") == style]
        try:
            times = array("f", [row["timestamp"] for row in rows]).tolist()
        except (KeyError, TypeError):
            times = [math.nan]
        self._broken = not math.isfinite(sum(times))
        if self._broken:
            times, rows = [], []
        filtered = query.role or query.camera or query.tool_name
        if filtered or times != sorted(times):
            order = [n for n, row in enumerate(rows) if not filtered or is_end_row(row) or matching(query, [row])]
            order.sort(key=times.__getitem__)
            times, rows = [times[n] for n in order], [rows[n] for n in order]
        self._times, self._rows = times, rows

    def changes(self) -> list[float]:
        """The times from which the answer may be another, in order."""
        times = {-math.inf, *self._times}
        if self._query.resolver == "emitted_at":
            times.update(math.nextafter(t, math.inf) for t in self._times)
        return sorted(times)

    def rows(self, t: float) -> Rows:
        """The rows that answer the query at `t`, which is already rounded to float32."""
        query, times = self._query, self._times
        if self._broken:
            raise ValueError(f"A {query.style!r} row has no finite timestamp. Give it the time at which it starts.")
        stop = bisect_right(times, t)
        if query.resolver == "nth_next":
            return self._walk(stop, forward=True)
        start = bisect_left(times, times[stop - 1] if stop and query.resolver != "emitted_at" else t)
        return self._walk(start - 1, forward=False) if query.resolver == "nth_prev" else self._labels(start, stop)

    def _labels(self, start: int, stop: int) -> Rows:
        return [row for row in self._rows[start:stop] if not is_end_row(row)]

    def _walk(self, n: int, *, forward: bool) -> Rows:
        """Count `offset` moments that have a label, the first being that of row `n`."""
        times, left = self._times, self._query.offset
        while 0 <= n < len(times):
            start, stop = bisect_left(times, times[n]), bisect_right(times, times[n])
            if (rows := self._labels(start, stop)) and not (left := left - 1):
                return rows
            n = stop if forward else start - 1
        return []

    def value(self, t: float) -> Value:
        try:
            return value_of(self.rows(t))
        except ValueError as error:
            return Fault(str(error))


def rows_at(query: Query, persistent: Rows, events: Rows, t: float) -> Rows:
    """Every row that answers `query` on the frame at `t`."""
    rows = matching(query, events) if events and query.reads_events else []
    if persistent and query.reads_persistent:
        if math.isnan(t):
            raise ValueError("The frame's timestamp is NaN. Repair the timestamp column.")
        rows += Timeline(query, persistent).rows(float32(t))
    return rows


def resolve(query: Query, persistent: Rows, events: Rows, t: float) -> Value:
    """What `query` finds on the frame at `t`."""
    if query.resolver == "paraphrase":
        # Sorted, so that the order of the rows in a file does not matter.
        return sorted(set(paraphrases(query, persistent))) or None
    try:
        rows = rows_at(query, persistent, events, t)
        return value_of(rows) if rows else None
    except ValueError as error:
        return Fault(str(error))


def paraphrases(query: Query, persistent: Rows) -> list[str]:
    return [row["content"] for row in matching(query, persistent) if (row.get("content") or "").strip()]


def value_of(rows: Rows) -> Value:
    """The value of the one row in `rows`."""
    try:
        row = single(rows)
        if row is None:
            return None
        text = "" if row.get("content") is None else str(row["content"])
        if not row.get("tool_calls"):
            return text
        return WithCalls(text, [json.dumps(call) for call in parse_tool_calls(row["tool_calls"])])
    except ValueError as error:
        return Fault(str(error))


def identity(row: LanguageRow) -> tuple[Any, ...]:
    """Equal for rows that say the same, however they are stored. It leaves the time out."""
    calls = json.dumps(parse_tool_calls(row["tool_calls"]), sort_keys=True) if row.get("tool_calls") else None
    return row.get("style"), row.get("role"), row.get("camera"), row.get("content") or None, calls


def single(rows: Rows) -> LanguageRow | None:
    """The one row in `rows`, where identical rows count once."""
    if len(rows) < 2 or len(set(map(identity, rows))) == 1:
        return rows[0] if rows else None
    seen = {key: {row.get(key) for row in rows} for key in ("camera", "role", "style")}
    seen["tool_name"] = {(*tool_names(row), None)[0] for row in rows}
    remedy = "No filter tells them apart: remove or move one of them."
    for key, values in seen.items():
        if len(values) > 1:
            remedy = (
                "Add "
                + " or ".join(f"{key}={value}" for value in sorted(filter(None, values)))
                + " to tell them apart."
            )
            break
    texts = ", ".join(sorted(f"{row.get('content') or tool_names(row)!r:.60}" for row in rows)[:3])
    raise ValueError(f"Ambiguous: {len(rows)} different rows match ({texts}). {remedy}")

"""Faults in the language rows themselves, whatever the recipe."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from lerobot.datasets import language
from lerobot.datasets.language_timeline import Rows, float32, identity
from lerobot.datasets.recipe_bindings import Query
from lerobot.utils.constants import LANGUAGE_COLUMNS, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from ..columns import Chunk
from ..events import tools_of
from ..index import LanguageIndex
from ..source import data_files
from .report import EXAMPLES, Place, Report, StyleCoverage

EDIT = "Export the labels (`lerobot-recipe export`), fix any that are wrong, and import them with --rewrite."
OWN_TASKS = "Give each episode its overall goal as its task: `lerobot-edit-dataset --operation.type modify_tasks`."
NO_STYLE = "(tool call)"


class Kind(NamedTuple):
    """All that a query's filters can see of a row."""

    column: str
    style: str | None
    role: str | None
    camera: str | None
    tools: tuple[str, ...] | None
    """`None` if the calls are malformed."""

    def __str__(self) -> str:
        calls = f" calling {', '.join(self.tools)}" if self.tools else ""
        return (
            f"{self.style or 'style-less'} rows of role {self.role}{f' on {self.camera}' if self.camera else ''}{calls}"
        )


class Audit:
    """Inspects chunks on their way to an index."""

    def __init__(self, report: Report, features: Mapping[str, Any], fps: float, *, has_recipe: bool) -> None:
        self.report, self._fps, self._has_recipe = report, fps, has_recipe
        self.cameras = sorted(key for key, feature in features.items() if feature["dtype"] in ("image", "video"))
        self.kinds: dict[Kind, tuple[int, list[Place]]] = {}
        """How many rows there are of each kind, and where the first are."""
        self._declared = set(LANGUAGE_COLUMNS) & features.keys()
        self._episodes: dict[str, set[int]] = defaultdict(set)

    def files(self, root: Path) -> None:
        """Compare each file's columns with those that `meta/info.json` declares."""
        for path in data_files(root):
            stored = set(LANGUAGE_COLUMNS).intersection(pq.read_schema(path).names)
            for column in sorted(stored ^ self._declared):
                problem = (
                    "is in data files, but not in" if column in stored else "is missing from data files, but is in"
                )
                remedy = "Run `lerobot-recipe migrate` on the dataset."
                self.report.note(column in stored, "columns", f"{column} {problem} meta/info.json.", remedy)

    def watch(self, chunks: Iterable[Chunk], *, coverage: bool = False) -> Iterator[Chunk]:
        for chunk in chunks:
            self.report.frames += len(chunk)
            found: dict[tuple, list[int]] = defaultdict(list)
            for start, stop in chunk.episode_spans():
                self.report.episodes += 1
                self._persistent(chunk, start, stop, found)
            if len(changes := chunk.list_changes()):
                self._note(chunk, changes, True, "lists_differ", "Persistent lists differ inside an episode.")
            events = chunk.events
            for row, numbers in events.kinds:
                found[_kind_of(LANGUAGE_EVENTS, row)] = events.frames[numbers].tolist()
                crowded = numbers[events.shared(numbers)]
                self._duplicates(chunk, events.rows(crowded), events.frames[crowded].tolist())
            for kind, positions in found.items():
                self._kind(chunk, Kind(*kind), positions)
            if coverage:
                self._cover(chunk, {Kind(*kind): positions for kind, positions in found.items()})
            if len(bad := np.flatnonzero(~np.isfinite(chunk.timestamp))):
                self._note(chunk, bad, True, "nan_time", "Frames have no finite timestamp.", "Repair that column.")
            yield chunk

    def _note(self, chunk: Chunk, positions: Any, error: bool, code: str, message: str, remedy: str = EDIT) -> None:
        self.report.note(error, code, message, remedy, _places(chunk, positions), len(positions))

    def _persistent(self, chunk: Chunk, start: int, stop: int, found: dict[tuple, list[int]]) -> None:
        rows = chunk.persistent[chunk.run[start]]
        stamps = [math.nan if row.get("timestamp") is None else float32(row["timestamp"]) for row in rows]
        times = chunk.timestamp[start:stop]
        at = np.minimum(np.searchsorted(times, stamps), len(times) - 1)
        positions = (at + start).tolist()
        first, last, margin = float(times[0]), float(times[-1]), 1.5 / self._fps
        for n in np.flatnonzero(times[at] != stamps).tolist():
            style, here = rows[n].get("style"), [positions[n]]
            if not math.isfinite(stamps[n]):
                self._note(chunk, [start], True, "nan_time", f"{style!r} rows have no finite timestamp.")
            elif language.is_end_row(rows[n]):
                continue
            elif not first - margin < stamps[n] < last + margin:
                remedy = f"Times are seconds from the episode's start, not frames. {EDIT}"
                self._note(chunk, here, True, "out_of_range", f"{style!r} rows lie outside their episode.", remedy)
            else:
                message = f"{style!r} rows lie between frames: they start on the next one, and emitted_at misses them."
                self._note(chunk, here, False, "off_frame", message)
        moments = defaultdict(list)
        for row, position, stamp in zip(rows, positions, stamps, strict=True):
            if not language.is_end_row(row):
                kind = _kind_of(LANGUAGE_PERSISTENT, row)
                found[kind].append(position)
                moments[kind, stamp, position, kind[1] == "task_aug" and row.get("content")].append(row)
        for (_, _, position, _), same in moments.items():
            if len(same) > 1:
                self._duplicates(chunk, same, [position] * len(same))

    def _duplicates(self, chunk: Chunk, rows: Rows, positions: list[int]) -> None:
        """Report the rows, all of one kind, that follow another at the same moment."""
        firsts: dict[int, language.LanguageRow] = {}
        for row, position in zip(rows, positions, strict=True):
            first, style = firsts.setdefault(position, row), row.get("style") or NO_STYLE
            if first is row or tools_of(row) is None:
                continue
            if identity(first) == identity(row):
                self._note(chunk, [position], False, "duplicate", f"{style!r} rows are stored twice. They count once.")
            else:  # With a recipe, it is an error only where a binding meets them.
                message = f"Different {style!r} rows share a time, and no filter can tell them apart."
                self._note(chunk, [position], not self._has_recipe, "conflict", message)

    def _kind(self, chunk: Chunk, kind: Kind, positions: list[int]) -> None:
        count, places = self.kinds.get(kind, (0, []))
        self.kinds[kind] = count + len(positions), [*places, *_places(chunk, positions)][:EXAMPLES]
        for problem in self._problems(kind):
            self._note(chunk, positions, *problem)

    def _problems(self, kind: Kind) -> Iterator[tuple[bool, str, str]]:
        style = kind.style
        if kind.role not in language.ROLES:
            yield True, "role", language.unknown("role", kind.role, language.ROLES)
        if kind.tools is None:
            yield True, "tool_calls", "Tool calls are malformed: each needs {type, function: {name, arguments}}."
        if style is not None and style not in language.known_styles():
            if meant := language.misspelt_style(style):
                yield False, "style", f"No recipe can read the style {style!r}. Did you mean {meant!r}?"
            return
        if (column := language.column_for_style(style)) != kind.column:
            yield True, "wrong_column", f"{style or NO_STYLE!r} rows are in {kind.column}, and belong in {column}."
        try:
            language.validate_camera_field(style, kind.camera)
        except ValueError as error:
            yield True, "camera", str(error)
        else:
            if kind.camera and kind.camera not in self.cameras:
                has = f"has only {', '.join(self.cameras)}" if self.cameras else "has no cameras"
                yield bool(self.cameras), "unknown_camera", f"{style!r} rows name {kind.camera}, and the dataset {has}."

    def _cover(self, chunk: Chunk, found: dict[Kind, list[int]]) -> None:
        for style in dict.fromkeys(kind.style for kind in found):
            name, labelled = style or NO_STYLE, np.zeros(len(chunk), bool)
            coverage = self.report.styles.setdefault(name, StyleCoverage())
            kinds = {kind: positions for kind, positions in found.items() if kind.style == style}
            for kind, positions in kinds.items():
                coverage.rows += len(positions)
                self._episodes[name].update(np.unique(chunk.episode[positions]).tolist())
                labelled[positions] |= kind.column == LANGUAGE_EVENTS
            if any(kind.column == LANGUAGE_PERSISTENT for kind in kinds):
                query = Query("paraphrase" if style == "task_aug" else "active_at", style)
                labelled |= LanguageIndex([query], [chunk], [], 0).finds(0)
            coverage.frames += int(labelled.sum())
            coverage.episodes = len(self._episodes[name])


def _kind_of(column: str, row: language.LanguageRow) -> tuple:
    """The fields of a `Kind`, as a plain tuple for speed."""
    return column, row.get("style"), row.get("role"), row.get("camera"), tools_of(row)


def _places(chunk: Chunk, positions: Any) -> list[Place]:
    return [(chunk.episode[n], chunk.frame[n]) for n in np.unique(positions)[:EXAMPLES]]

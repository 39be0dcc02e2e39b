"""What a recipe's queries find on every frame of a dataset, in a few flat arrays."""

import math
import pickle
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lerobot.datasets import DatasetInfo, load_info, load_tasks
from lerobot.datasets.language import LanguageRow
from lerobot.datasets.language_timeline import Timeline, Value, matching, resolve
from lerobot.datasets.recipe_bindings import Query
from lerobot.datasets.recipe_renderer import Frame, shape

from .columns import Chunk

# A segment's row in the table starts with these. The queries' values follow.
_INDEX, _NUMBER, _EPISODE, _ANNOTATED, _TASK = range(5)


def task_names(tasks: pd.DataFrame | None) -> list[str]:
    return [] if tasks is None else list(map(str, tasks.index))


def read_metadata(root: Path) -> tuple[DatasetInfo, list[str]]:
    """A parquet dataset's `meta/info.json` and tasks."""
    info = load_info(root)
    if info.storage_format not in (None, "lerobot") or not info.codebase_version.startswith("v3."):
        found = f"{info.storage_format or 'lerobot'} {info.codebase_version}"
        raise ValueError(f"{root} has the format {found}. Convert it to LeRobot's parquet format, v3.")
    return info, task_names(load_tasks(root) if info.total_tasks else None)


class LanguageIndex:
    """Frames are addressed by position, in the order of the chunks.

    A segment is a stretch of frames on which every query finds the same. Values lie one after another
    in one buffer, so a worker holds no Python object for any episode or row. A value's id is its place there:
    positive for UTF-8 text, negative for anything else, which is pickled, and 0 for `None`.
    """

    def __init__(self, queries: list[Query], chunks: Iterable[Chunk], tasks: Sequence[str], total_frames: int) -> None:
        self._total_frames, self._width = total_frames, _TASK + 1 + len(queries)
        self._starts, self._table = array("q"), array("q")
        self._values, self._ends, self._shapes = bytearray(), array("q", [0]), bytearray([shape(None)])
        self._length = 0
        self.skimmed = False
        for chunk in chunks:
            self._add(chunk, queries, tasks)

    def __len__(self) -> int:
        return self._length

    def frame(self, position: int, epoch: int = 0, training: bool = True) -> Frame:
        """The frame at `position`, on pass `epoch` over the data."""
        at = (bisect_right(self._starts, position) - 1) * self._width
        index, number, episode, annotated, *ids = self._table[at : at + self._width]
        values, ends = self._values, self._ends
        task, *found = [
            None if not n else values[ends[n - 1] : ends[n]].decode() if n > 0 else self._unpickle(-n) for n in ids
        ]
        index += position + epoch * self._total_frames
        return Frame(found, task, index, training, annotated == 1, episode, number + position)

    def _unpickle(self, n: int) -> Any:
        return pickle.loads(self._values[self._ends[n - 1] : self._ends[n]])

    def sample_indices(self, epoch: int = 0) -> np.ndarray:
        return self._spread(self._segments[:, _INDEX]) + np.arange(len(self)) + epoch * self._total_frames

    def finds(self, slot: int) -> np.ndarray:
        """For each frame, whether the query in `slot` finds anything."""
        return self._spread(self._segments[:, _TASK + 1 + slot] != 0)

    def states(self) -> np.ndarray:
        """A number for each frame, equal where all values have the same shapes."""
        segments = self._segments
        shapes = np.frombuffer(self._shapes, np.uint8)[np.abs(segments[:, _TASK:])]
        rows = np.column_stack([segments[:, _ANNOTATED].astype(np.uint8), shapes])
        keys = np.ascontiguousarray(rows).view(f"S{rows.shape[1]}").ravel()
        return self._spread(np.unique(keys, return_inverse=True)[1])

    @property
    def _segments(self) -> np.ndarray:
        return np.frombuffer(self._table, np.int64).reshape(-1, self._width)

    def _spread(self, by_segment: np.ndarray) -> np.ndarray:
        return np.repeat(by_segment, np.diff(self._starts, append=len(self)))

    def _add(self, chunk: Chunk, queries: list[Query], tasks: Sequence[str]) -> None:
        self._known: dict[str, int] = {}
        positions = np.arange(self._length, self._length + len(chunk))
        annotated = np.array([bool(rows) for rows in chunk.persistent])[chunk.run]
        annotated[chunk.events.frames] = True
        used, task = np.unique(chunk.task, return_inverse=True)
        task_ids = self._store_each([tasks[n] if 0 <= n < len(tasks) else None for n in used.tolist()])
        columns = [chunk.index - positions, chunk.frame - positions, chunk.episode, annotated, task_ids[task]]
        columns += [self._answer(query, chunk) for query in queries]
        del self._known

        changed = np.zeros(len(chunk), bool)
        changed[0] = True
        for column in columns:
            changed[1:] |= column[1:] != column[:-1]
        starts = np.flatnonzero(changed)
        self._starts.frombytes(positions[starts].tobytes())
        self._table.frombytes(np.column_stack([column[starts] for column in columns]).astype(np.int64).tobytes())
        self._length += len(chunk)
        self.skimmed |= chunk.skimmed

    def _store(self, value: Value) -> int:
        if value is None:
            return 0
        is_text = isinstance(value, str)
        self._values += value.encode() if isinstance(value, str) else pickle.dumps(value)
        self._ends.append(len(self._values))
        self._shapes.append(shape(value))
        return (len(self._ends) - 1) * (1 if is_text else -1)

    def _store_each(self, values: Sequence[Value]) -> np.ndarray:
        """The id of each value. Equal texts are stored once."""
        known, ids = self._known, []
        for value in values:
            if not isinstance(value, str):
                ids.append(self._store(value))
            else:
                ids.append(known.get(value) or known.setdefault(value, self._store(value)))
        return np.array(ids, np.int64)

    def _answer(self, query: Query, chunk: Chunk) -> np.ndarray:
        """The id of the value that `query` finds on each frame."""
        if query.resolver == "paraphrase":
            return self._store_each([resolve(query, rows, (), 0) for rows in chunk.persistent])[chunk.run]

        ids = np.zeros(len(chunk), np.int64)
        one_by_one: dict[int, list[LanguageRow]] = {}
        if query.reads_persistent:
            steps: list[complex] = []
            values: list[Value] = []
            for run, rows in enumerate(chunk.persistent):
                timeline = Timeline(query, rows)
                steps += [complex(run, t) for t in (-math.inf, *timeline.times)]
                values += map(timeline.value, range(len(timeline.times) + 1))
            order, moments = chunk.moments
            ids[order] = np.repeat(self._store_each(values), np.diff(moments.searchsorted(steps), append=len(chunk)))
            one_by_one = {position: [] for position in np.flatnonzero(np.isnan(chunk.timestamp)).tolist()}

        events = chunk.events
        if query.reads_events and (kinds := [numbers for row, numbers in events.kinds if matching(query, [row])]):
            numbers = np.sort(np.concatenate(kinds))
            frames = events.frames[numbers]
            plain = ~(events.shared(numbers) | events.has_calls[numbers] | (ids[frames] != 0))
            ids[frames[plain]] = self._store_each(events.texts(numbers[plain]))
            for position, row in zip(frames[~plain].tolist(), events.rows(numbers[~plain]), strict=True):
                one_by_one.setdefault(position, []).append(row)
        ids[list(one_by_one)] = self._store_each(
            [resolve(query, chunk.persistent[chunk.run[n]], rows, chunk.timestamp[n]) for n, rows in one_by_one.items()]
        )
        return ids

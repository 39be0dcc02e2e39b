"""What a recipe's queries find on every frame of a dataset, in a few flat arrays."""

import pickle
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lerobot.datasets import DatasetInfo, load_info, load_tasks
from lerobot.datasets.language import LanguageRow
from lerobot.datasets.language_timeline import Timeline, Value, matching, resolve
from lerobot.datasets.recipe_bindings import Query
from lerobot.datasets.recipe_renderer import Frame, shape

from .columns import Chunk

# A segment's row in the table starts with these. The queries' values follow.
_STATE, _INDEX, _NUMBER, _EPISODE, _TASK = range(5)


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
        self._states: list[bytes] = []
        self._length = 0
        self.skimmed = False
        for chunk in chunks:
            self._add(chunk, queries, tasks)

    def __len__(self) -> int:
        return self._length

    def frame(self, position: int, epoch: int = 0, training: bool = True) -> Frame:
        """The frame at `position`, on pass `epoch` over the data."""
        at = (bisect_right(self._starts, position) - 1) * self._width
        which, index, number, episode = self._table[at : at + _TASK]
        state, find = self._states[which], partial(self._value, at + _TASK + 1)
        index += position + epoch * self._total_frames
        return Frame(find, find(-1), index, training, state[0] == 1, episode, number + position, state)

    def _value(self, first: int, slot: int) -> Any:
        n, ends = self._table[first + slot], self._ends
        if n > 0:
            return self._values[ends[n - 1] : ends[n]].decode()
        return pickle.loads(self._values[ends[-n - 1] : ends[-n]]) if n else None

    def sample_indices(self, epoch: int = 0) -> np.ndarray:
        return self._spread(self._segments[:, _INDEX]) + np.arange(len(self)) + epoch * self._total_frames

    def finds(self, slot: int) -> np.ndarray:
        """For each frame, whether the query in `slot` finds anything."""
        return self._spread(self._segments[:, _TASK + 1 + slot] != 0)

    def finds_task(self, slot: int) -> np.ndarray:
        """For each frame, whether the persistent text that the query in `slot` finds is the frame's task."""
        return self._spread(self._segments[:, _TASK + 1 + slot] == self._segments[:, _TASK])

    def states(self) -> np.ndarray:
        """A number for each frame, equal where all values have the same shapes."""
        return self._spread(self._segments[:, _STATE])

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
        columns = [annotated, chunk.index - positions, chunk.frame - positions, chunk.episode, task_ids[task]]
        columns += [self._answer(query, chunk) for query in queries]
        del self._known

        changed = np.zeros(len(chunk), bool)
        changed[0] = True
        for column in columns:
            changed[1:] |= column[1:] != column[:-1]
        starts = np.flatnonzero(changed)
        self._starts.frombytes(positions[starts].tobytes())
        segments = np.column_stack([column[starts] for column in columns]).astype(np.int64)
        segments[:, _STATE] = self._number_states(annotated[starts], segments[:, _TASK:])
        self._table.frombytes(segments.tobytes())
        self._length += len(chunk)
        self.skimmed |= chunk.skimmed

    def _number_states(self, annotated: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The place in `_states` of each segment's state: whether it is annotated, and then its values' shapes."""
        rows = np.column_stack([annotated, np.frombuffer(self._shapes, np.uint8)[np.abs(ids)]])
        states, which = np.unique(np.ascontiguousarray(rows).view(f"V{rows.shape[1]}").ravel(), return_inverse=True)
        numbers = {state: n for n, state in enumerate(dict.fromkeys(self._states + states.tolist()))}
        self._states = list(numbers)
        return np.array([numbers[state] for state in states.tolist()])[which]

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

    def _store_texts(self, texts: pa.LargeStringArray) -> np.ndarray:
        """`_store_each` for texts that are too many to pass through Python."""
        encoded, first = texts.dictionary_encode(), len(self._ends)
        distinct = encoded.dictionary
        distinct.validate(full=True)
        sizes = pc.binary_length(distinct).to_numpy()
        self._ends.frombytes((np.cumsum(sizes) + len(self._values)).tobytes())
        self._values += distinct.buffers()[2][: sizes.sum()]
        blank = (sizes == 0) | np.asarray(pc.utf8_is_space(distinct))
        self._shapes += np.where(blank, shape(""), shape("text")).astype(np.uint8).tobytes()
        return encoded.indices.to_numpy().astype(np.int64) + first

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
                changes = timeline.changes()
                steps += [complex(run, t) for t in changes]
                values += map(timeline.value, changes)
            order, moments = chunk.moments
            ids[order] = np.repeat(self._store_each(values), np.diff(moments.searchsorted(steps), append=len(chunk)))
            one_by_one = {position: [] for position in np.flatnonzero(np.isnan(chunk.timestamp)).tolist()}

        events = chunk.events
        if query.reads_events and (kinds := [numbers for row, numbers in events.kinds if matching(query, [row])]):
            numbers = np.sort(np.concatenate(kinds))
            frames = events.frames[numbers]
            plain = ~(events.shared(numbers) | events.has_calls[numbers] | (ids[frames] != 0))
            ids[frames[plain]] = self._store_texts(events.texts(numbers[plain]))
            for position, row in zip(frames[~plain].tolist(), events.rows(numbers[~plain]), strict=True):
                one_by_one.setdefault(position, []).append(row)
        ids[list(one_by_one)] = self._store_each(
            [resolve(query, chunk.persistent[chunk.run[n]], rows, chunk.timestamp[n]) for n, rows in one_by_one.items()]
        )
        return ids

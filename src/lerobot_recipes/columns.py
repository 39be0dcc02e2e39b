"""Read the language columns from parquet, without expanding the list that each frame repeats."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lerobot.datasets.language_timeline import Rows
from lerobot.utils.constants import LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from .events import Events, flatten
from .source import data_files

FRAME_COLUMNS = ("index", "episode_index", "frame_index", "task_index", "timestamp")
CHUNK_FRAMES = 200_000
BATCH_ROWS = 250_000
SMALL_GROUP, SMALL_FILE = 8192, 1_000_000
"""With fewer repeated rows than this, comparing them all costs about as little as not to."""


@dataclass
class Chunk:
    """The language of some whole episodes, in file order. Each array has one value for each frame."""

    index: np.ndarray
    episode: np.ndarray
    frame: np.ndarray
    task: np.ndarray
    timestamp: np.ndarray
    run: np.ndarray
    """The frame's position in `persistent`."""
    persistent: list[Rows]
    """One list for each run of frames that share it: normally, for each episode."""
    events: Events
    skimmed: bool = False
    """Whether parquet's metadata, and not a full comparison, vouches for some of the runs."""

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The frames' order by run and time, and `complex(run, time)` in that order, so one search covers all runs."""
        moments = self.run.astype(complex)
        moments.imag = np.nan_to_num(self.timestamp)
        order = np.argsort(moments, kind="stable")
        return order, moments[order]

    def episode_spans(self) -> list[tuple[int, int]]:
        """The positions where each episode starts and stops."""
        return list(pairwise([0, *(np.flatnonzero(np.diff(self.episode)) + 1).tolist(), len(self)]))

    def list_changes(self) -> np.ndarray:
        """The positions of frames whose persistent list differs from that of the frame before, in one episode."""
        return np.flatnonzero((np.diff(self.run) != 0) & (np.diff(self.episode) == 0)) + 1


def read_language(root: Path, episodes: Collection[int] | None = None, *, exact: bool = False) -> Iterator[Chunk]:
    """The language of a dataset's frames, in LeRobot's order. `exact` compares every frame's persistent list."""
    wanted = None if episodes is None else np.array(list(episodes), np.int64)
    for path in data_files(root):
        try:
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
                yield from _read_file(file, path, wanted, exact)
        except pa.ArrowException as error:
            raise ValueError(f"Cannot read {path}: {error} Restore the file, or download it again.") from error


def from_table(table: pa.Table) -> Chunk:
    """The language of frames that are already in memory."""
    runs = {}
    if LANGUAGE_PERSISTENT in table.column_names:
        runs = _compare(table[LANGUAGE_PERSISTENT].chunks, np.arange(len(table)), table["episode_index"].to_numpy())
    return _chunk(table, np.arange(len(table)), runs, None)


def _read_file(file: pq.ParquetFile, path: Path, wanted: np.ndarray | None, exact: bool) -> Iterator[Chunk]:
    meta, names = file.metadata, file.schema_arrow.names
    frames = file.read([*FRAME_COLUMNS], use_threads=False)
    episode = frames["episode_index"].to_numpy()
    selected = np.ones(len(episode), bool) if wanted is None else np.isin(episode, wanted)
    bounds = np.cumsum([0, *(meta.row_group(group).num_rows for group in range(meta.num_row_groups))])
    spans = {group: np.arange(a, b) for group, (a, b) in enumerate(pairwise(bounds)) if selected[a:b].any()}
    leaves = {}
    for leaf, column in enumerate(meta.schema):
        parts = column.path.split(".")
        if parts[0] == LANGUAGE_PERSISTENT and column.logical_type.type != "UNKNOWN":  # Parquet's name for null.
            leaves[leaf] = "tool_calls" if "tool_calls" in parts else parts[-1]

    sizes = [meta.row_group(g).column(min(leaves)).num_values for g in range(meta.num_row_groups) if leaves]
    skim = bool(leaves) and not exact and sum(sizes) >= SMALL_FILE

    chunks: list[list[int]] = []
    for group, span in spans.items():
        start = span[0]
        if not chunks or (start - bounds[chunks[-1][0]] >= CHUNK_FRAMES and episode[start] != episode[start - 1]):
            chunks.append([])
        chunks[-1].append(group)
    for groups in chunks:
        large = [g for g in groups if skim and sizes[g] >= SMALL_GROUP and np.ptp(episode[spans[g]]) == 0]
        firsts = [next(file.iter_batches(1, [group], [LANGUAGE_PERSISTENT], use_threads=False))[0] for group in large]
        runs = {
            spans[group][0]: rows
            for group, rows in zip(large, _decode(pa.concat_arrays(firsts)) if firsts else (), strict=True)
            if _repeats(path, meta.row_group(group), leaves, rows)
        }
        skimmed = bool(runs)
        if unread := [group for group in groups if leaves and spans[group][0] not in runs]:
            rest = np.concatenate([spans[group] for group in unread])
            runs |= _compare(_lists(file, path, unread, sum(sizes[g] for g in unread), len(rest)), rest, episode)

        positions = np.concatenate([spans[group] for group in groups])
        whole = positions[-1] - positions[0] + 1 == len(positions)
        table = frames.slice(positions[0], len(positions)) if whole else frames.take(positions)
        if LANGUAGE_EVENTS in names:
            events = file.read_row_groups(groups, [LANGUAGE_EVENTS], use_threads=False)
            table = table.append_column(LANGUAGE_EVENTS, events[0])
        chunk = _chunk(table, positions, runs, None if wanted is None else selected[positions])
        chunk.skimmed = skimmed
        yield chunk


def _lists(file: pq.ParquetFile, path: Path, groups: list[int], rows: int, frames: int) -> Iterator[pa.Array]:
    """The persistent column of these row groups, which hold so many rows on so many frames, in batches."""
    size, parts = max(1, BATCH_ROWS * frames // rows), [groups]
    with ExitStack() as stack:
        if rows >= SMALL_GROUP * len(groups):
            # As dictionaries, repeated text is never copied out. Their batches cannot span row groups.
            texts, parts = scalar_leaves(file.schema, LANGUAGE_PERSISTENT), [[group] for group in groups]
            file = stack.enter_context(
                pq.ParquetFile(path, metadata=file.metadata, read_dictionary=texts, pre_buffer=False)
            )
        for part in parts:
            yield from (batch[0] for batch in file.iter_batches(size, part, [LANGUAGE_PERSISTENT], use_threads=False))


def scalar_leaves(schema: pq.ParquetSchema, column: str) -> list[str]:
    """The paths of a language column's fields, less its tool calls."""
    return [leaf.path for leaf in schema if leaf.path.startswith(f"{column}.") and "tool_calls" not in leaf.path]


def _chunk(table: pa.Table, positions: np.ndarray, runs: dict[int, Rows], keep: np.ndarray | None) -> Chunk:
    if keep is not None:
        table, positions = table.filter(keep), positions[keep]
    index, episode, frame, task, timestamp = (table[name].to_numpy() for name in FRAME_COLUMNS)
    runs = runs or {0: []}
    starts = sorted(runs)
    run = np.searchsorted(starts, positions, side="right") - 1
    used = np.bincount(run) > 0
    run = (np.cumsum(used) - 1)[run]
    events = Events(table[LANGUAGE_EVENTS] if LANGUAGE_EVENTS in table.column_names else pa.nulls(0))
    persistent = [runs[starts[n]] for n in np.flatnonzero(used)]
    return Chunk(index, episode, frame, task, timestamp.astype(np.float32), run, persistent, events)


def _decode(lists: pa.Array) -> list[Rows]:
    """The rows of each list."""
    rows, parents = flatten(lists)
    flat = rows.to_pylist()
    return [flat[a:b] for a, b in pairwise(np.searchsorted(parents, np.arange(len(lists) + 1)).tolist())]


def _key(rows: Rows) -> frozenset[str]:
    """Equal for lists that hold the same rows in any order."""
    return frozenset(map(repr, rows))


def _compare(batches: Iterable[pa.Array], positions: np.ndarray, episode: np.ndarray) -> dict[int, Rows]:
    """Compare each frame's list with the one before. Gives the list of each run, by the position where it starts."""
    runs: dict[int, Rows] = {}
    last_rows: Rows = []
    done, last_position = 0, -2
    for lists in filter(len, batches):
        here = positions[done : done + len(lists)]
        done += len(lists)
        cuts = np.flatnonzero((np.diff(episode[here]) != 0) | (np.diff(here) != 1)) + 1
        firsts = []
        for a, b in pairwise([0, *cuts.tolist(), len(lists)]):
            firsts.append(a)
            if not lists[a : b - 1].equals(lists[a + 1 : b]):
                firsts += [n for n in range(a + 1, b) if not lists[n - 1 : n].equals(lists[n : n + 1])]
        for (first, after), rows in zip(pairwise([*firsts, len(lists)]), _decode(lists.take(firsts)), strict=True):
            position = here[first]
            follows = position == last_position + 1 and episode[position] == episode[last_position]
            if not (follows and _key(rows) == _key(last_rows)):
                runs[position] = last_rows = rows
            last_position = here[after - 1]
    return runs


def _repeats(path: Path, group: pq.RowGroupMetaData, leaves: dict[int, str], rows: Rows) -> bool:
    """Whether each field has the values, nulls and distinct values that repeating `rows` on every frame gives."""
    with path.open("rb", buffering=0) as file:
        for leaf, field in leaves.items():
            chunk = group.column(leaf)
            values: list[Any] = [row.get(field) for row in rows] or [None]
            statistics = chunk.statistics
            if chunk.num_values != len(values) * group.num_rows or statistics is None:
                return False
            if statistics.null_count != values.count(None) * group.num_rows:
                return False
            if values.count(None) == len(values):
                continue
            width = {"FLOAT": 4, "DOUBLE": 8, "BYTE_ARRAY": 4}.get(chunk.physical_type)
            if field == "tool_calls" or width is None or not chunk.has_dictionary_page:
                return False
            size = sum(width + (len(v.encode()) if isinstance(v, str) else 0) for v in set(values) - {None})
            file.seek(chunk.dictionary_page_offset)
            if _dictionary_size(file.read(8)) != size:
                return False
    return True


def _dictionary_size(header: bytes) -> int | None:
    """The uncompressed size in a dictionary page's header, which pyarrow does not expose.

    The header is compact Thrift: field 1 is the page type, 2, and field 2 the size, a zigzag varint.
    """
    if header[:3] != b"\x15\x04\x15":
        return None
    length = next((n + 1 for n, byte in enumerate(header[3:]) if byte < 0x80), 0)
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(header[3 : 3 + length])) >> 1

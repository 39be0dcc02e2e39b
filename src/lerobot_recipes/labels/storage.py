"""A dataset's frame files, read and rewritten one episode at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lerobot.datasets.language import (
    CAMERA_PREFIX,
    PERSISTENT_ROW_FIELDS,
    LanguageRow,
    language_events_arrow_type,
    language_persistent_arrow_type,
    parse_tool_calls,
)
from lerobot.datasets.language_timeline import float32
from lerobot.utils.constants import LANGUAGE_COLUMNS, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from ..columns import FRAME_COLUMNS, from_table
from ..source import data_files
from ..transaction import INFO
from .cells import call_text
from .model import Episode, Row

_TYPES = {LANGUAGE_PERSISTENT: language_persistent_arrow_type(), LANGUAGE_EVENTS: language_events_arrow_type()}
_READ_FRAMES = 1024
_BLOCK_ROWS = 4096


class DataFile(NamedTuple):
    path: Path
    lengths: dict[int, int]
    """The frame count of each episode, in file order."""
    schema: pa.Schema
    tidy: bool
    """Whether it has both columns in their own types, and one row group for each episode."""


class Store:
    """A dataset on disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        try:
            self.info: dict[str, Any] = json.loads((root / INFO).read_bytes())
            self.fps = float(self.info["fps"])
            self.cameras = {key for key in self.info["features"] if key.startswith(CAMERA_PREFIX)}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{root / INFO} is damaged ({error!r}). Restore it.") from error
        if not str(found := self.info.get("codebase_version")).startswith("v3"):
            raise ValueError(f"{root} has format {found}. Convert it to v3.0 with LeRobot first.")

    @cached_property
    def files(self) -> list[DataFile]:
        files = list(map(_scan, data_files(self.root)))
        episodes = [episode for file in files for episode in file.lengths]
        if len(set(episodes)) < len(episodes):
            raise ValueError(f"An episode of {self.root} is spread over several files. Restore the dataset.")
        frames = sum(sum(file.lengths.values()) for file in files)
        if frames < self.info.get("total_frames", 0):
            raise ValueError(
                f"{self.root} holds {frames:,} of its {self.info['total_frames']:,} frames. "
                "Finish recording it, or download all of its data/ folder."
            )
        return files

    @cached_property
    def event_values(self) -> dict[str, set[str]]:
        """The styles and the cameras that the events already use."""
        found: dict[str, set[str]] = {"style": set(), "camera": set()}
        for file in self.files:
            with open_parquet(file.path) as parquet:
                for leaf in _leaves(parquet.schema, LANGUAGE_EVENTS):
                    if (field := leaf.rpartition(".")[2]) in found:
                        rows = pc.list_flatten(parquet.read([leaf])[0])
                        found[field] |= set(pc.struct_field(rows, field).drop_null().unique().to_pylist())
        return found

    def episodes(self, file: DataFile) -> Iterator[tuple[int, Episode]]:
        present = [name for name in _TYPES if name in file.schema.names]
        for name in present:
            _check_fields(file, name)
        for index, table in by_episode(file, [*FRAME_COLUMNS, *present]):
            chunk = from_table(table)
            counts = np.bincount(chunk.run).tolist()
            lists = [[(_time(row), _row(row)) for row in rows] for rows in chunk.persistent]
            events = list(zip(chunk.event_frames.tolist(), map(_row, chunk.events), strict=True))
            yield index, Episode(chunk.timestamp, list(zip(counts, lists, strict=True)), events)


@contextmanager
def open_parquet(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, **options) as parquet:
            yield parquet
    except pa.ArrowException as error:
        raise ValueError(f"Cannot use {path}: {error} Restore the file, or download it again.") from error


def by_episode(file: DataFile, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
    """Some columns of each episode, whatever the row groups are."""
    with open_parquet(file.path) as parquet:
        metadata, repeated = parquet.metadata, _leaves(parquet.schema, LANGUAGE_PERSISTENT)
    # Read as dictionaries, the text that every frame repeats is never copied out.
    with open_parquet(file.path, metadata=metadata, read_dictionary=repeated) as parquet:
        batches = (
            batch
            for group in range(metadata.num_row_groups)
            for batch in parquet.iter_batches(_READ_FRAMES, [group], columns, use_threads=False)
        )
        held: list[pa.RecordBatch] = []
        for index, length in file.lengths.items():
            while sum(map(len, held)) < length:
                held.append(next(batches))
            table = pa.Table.from_batches(held)
            yield index, table.slice(0, length)
            held = [batch for batch in table.slice(length).to_batches() if len(batch)]


def rewrite(file: DataFile, target: Path, episodes: Iterable[Episode] | None) -> Iterator[int]:
    """Copy `file` with the language of `episodes`, or without the columns. Yields each episode once it is written."""
    kept = [field for field in file.schema if field.name not in LANGUAGE_COLUMNS]
    added = [] if episodes is None else [pa.field(*column) for column in _TYPES.items()]
    schema = pa.schema([*kept, *added], file.schema.metadata)
    language = iter(episodes or ())
    # Statistics of nested columns prune no reads, and cost as much as writing the columns does.
    flat = [field.name for field in kept if not pa.types.is_nested(field.type)]
    target.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(
        target, schema, compression="snappy", write_statistics=[*flat, *_repeated_leaves(added)]
    ) as writer:
        for index, table in by_episode(file, [field.name for field in kept]):
            columns = [table[field.name] for field in kept]
            if added:
                episode = next(language)
                columns += [_persistent_column(episode), _events_column(episode)]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema), row_group_size=len(table))
            yield index


def _repeated_leaves(added: list[pa.Field]) -> list[str]:
    """`columns.read_language` skims the persistent column by its statistics."""
    leaves = [f"{name}.list.element" if name == "tool_calls" else name for name in PERSISTENT_ROW_FIELDS]
    return [f"{LANGUAGE_PERSISTENT}.list.element.{leaf}" for leaf in leaves if added]


def _persistent_column(episode: Episode) -> pa.ChunkedArray:
    """Each list on each of its frames. One small block is built, and stands for all the frames."""
    blocks = []
    for frames, stamped in episode.lists:
        rows = [(row.role, row.content, row.style, t, row.camera, row.tool_calls) for t, row in stamped]
        size = min(frames, 1 + _BLOCK_ROWS // (len(rows) or 1))
        block = _lists(LANGUAGE_PERSISTENT, rows, np.array([0, len(rows)])).take(np.zeros(size, np.int32))
        blocks += [block[: frames - done] for done in range(0, frames, size)]
    return pa.chunked_array(blocks)


def _events_column(episode: Episode) -> pa.Array:
    offsets = np.searchsorted([frame for frame, _ in episode.events], np.arange(len(episode.times) + 1))
    return _lists(LANGUAGE_EVENTS, [row for _, row in episode.events], offsets)


def _lists(column: str, rows: Sequence[tuple[Any, ...]], offsets: np.ndarray) -> pa.Array:
    kind = _TYPES[column]
    fields = list(kind.value_type)
    values = list(zip(*rows, strict=True)) or [()] * len(fields)
    # pyarrow builds no JSON arrays from Python values, but casts text to them.
    arrays = [
        pa.array(cells, pa.list_(pa.string())).cast(field.type)
        if field.name == "tool_calls"
        else pa.array(cells, field.type)
        for field, cells in zip(fields, values, strict=True)
    ]
    return pa.ListArray.from_arrays(offsets.astype(np.int32), pa.StructArray.from_arrays(arrays, fields=fields), kind)


def _scan(path: Path) -> DataFile:
    with open_parquet(path) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
        if missing := [name for name in FRAME_COLUMNS if name not in schema.names]:
            raise ValueError(f"{path} has no {missing[0]!r} column, which every LeRobot dataset has. Restore the file.")
        episode = parquet.read(["episode_index"])[0].to_numpy()
    edges = [*np.flatnonzero(np.diff(episode, prepend=-1)).tolist(), len(episode)]
    lengths = {int(episode[a]): b - a for a, b in pairwise(edges)}
    if len(lengths) < len(edges) - 1:
        raise ValueError(f"The frames of an episode are not together in {path}. Sort the file by `index`.")
    groups = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    typed = all(name in schema.names and schema.field(name).type == kind for name, kind in _TYPES.items())
    return DataFile(path, lengths, schema, typed and [0, *accumulate(groups)] == edges)


def _leaves(schema: pq.ParquetSchema, column: str) -> list[str]:
    """The paths of a language column's fields, less its tool calls."""
    paths = (schema.column(leaf).path for leaf in range(len(schema)))
    return [path for path in paths if path.startswith(f"{column}.") and "tool_calls" not in path]


def _check_fields(file: DataFile, column: str) -> None:
    kind = file.schema.field(column).type
    rows = getattr(kind, "value_type", kind)
    if not pa.types.is_null(rows) and not (pa.types.is_struct(rows) and {*rows.names} <= {*PERSISTENT_ROW_FIELDS}):
        raise ValueError(
            f"{column} in {file.path} holds {rows}, and would lose data here. "
            f"Its rows may have only the fields {', '.join(PERSISTENT_ROW_FIELDS)}: move the rest to another column."
        )


def _time(row: LanguageRow) -> float | None:
    t = row.get("timestamp")
    return None if t is None or not abs(t) < 1e38 else float32(t)


def _row(row: LanguageRow) -> Row:
    get, calls = row.get, row.get("tool_calls")
    if calls:
        calls = tuple(map(_call, calls if isinstance(calls, list) else [calls]))
    return Row(get("role"), get("content"), get("style"), get("camera"), calls or None)


def _call(call: Any) -> str:
    try:
        return call_text(parse_tool_calls([call])[0])
    except ValueError:  # A malformed call is kept, so that it can be exported and mended.
        return call if isinstance(call, str) else json.dumps(call, ensure_ascii=False, default=str)

"""A dataset's frame files, read and rewritten one episode at a time."""

import json
from collections.abc import Iterator, Sequence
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
from lerobot.utils.constants import LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from ..columns import FRAME_COLUMNS, from_table, scalar_leaves
from ..source import data_files
from ..transaction import INFO
from .cells import call_text
from .model import Episode, Row

COLUMN_TYPES = {LANGUAGE_PERSISTENT: language_persistent_arrow_type(), LANGUAGE_EVENTS: language_events_arrow_type()}
_READ_FRAMES = 1024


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
                for leaf in scalar_leaves(parquet.schema, LANGUAGE_EVENTS):
                    if (field := leaf.rpartition(".")[2]) in found:
                        rows = pc.list_flatten(parquet.read([leaf])[0])
                        found[field] |= set(pc.struct_field(rows, field).drop_null().unique().to_pylist())
        return found

    def episodes(self, file: DataFile) -> Iterator[tuple[int, Episode]]:
        present = [name for name in COLUMN_TYPES if name in file.schema.names]
        for name in present:
            _check_fields(file, name)
        for index, table in by_episode(file, [*FRAME_COLUMNS, *present]):
            chunk = from_table(table)
            counts = np.bincount(chunk.run).tolist()
            lists = [[(_time(row), _row(row)) for row in rows] for rows in chunk.persistent]
            events = list(zip(chunk.events.frames.tolist(), map(_row, chunk.events.rows()), strict=True))
            yield index, Episode(chunk.timestamp, list(zip(counts, lists, strict=True)), events)


@contextmanager
def open_parquet(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, **options) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot use {path}: {error} Restore the file, or download it again.") from error


def by_episode(file: DataFile, columns: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
    """Some columns of each episode, whatever the row groups are."""
    with open_parquet(file.path) as parquet:
        metadata, repeated = parquet.metadata, scalar_leaves(parquet.schema, LANGUAGE_PERSISTENT)
    # Read as dictionaries, the text that every frame repeats is never copied out. A batch of nested dictionaries
    # cannot span row groups.
    groups = list(range(metadata.num_row_groups))
    with open_parquet(file.path, metadata=metadata, read_dictionary=repeated) as parquet:
        batches = (
            batch
            for part in ([[group] for group in groups] if LANGUAGE_PERSISTENT in columns else [groups])
            for batch in parquet.iter_batches(_READ_FRAMES, part, columns, use_threads=False)
        )
        held: list[pa.RecordBatch] = []
        for index, length in file.lengths.items():
            while sum(map(len, held)) < length:
                held.append(next(batches))
            table = pa.Table.from_batches(held)
            yield index, table.slice(0, length)
            held = [batch for batch in table.slice(length).to_batches() if len(batch)]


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
    typed = all(name in schema.names and schema.field(name).type == kind for name, kind in COLUMN_TYPES.items())
    return DataFile(path, lengths, schema, typed and [0, *accumulate(groups)] == edges)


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

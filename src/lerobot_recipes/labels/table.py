"""Turn a reader's records into labels, filed by episode."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import Any

from lerobot.utils.constants import LANGUAGE_COLUMNS

from . import cells, files
from .header import check_header, column_for
from .model import NO_STYLE, LabelError, Packed, Problems, Record, Spool
from .summary import Summary

EpisodeMap = Mapping[Any, int | None] | str | Path
_BATCH = 8192


class EpisodeIds:
    """The user's mapping from a source's ids to episode indices, if there is one."""

    def __init__(self, given: EpisodeMap | None) -> None:
        self._episodes: dict[str, int | None] | None = None
        if given is None:
            return
        self._episodes = {}
        for where, key, value in self._entries(given):
            try:
                episode = cells.whole(value)
                if self._episodes.setdefault(_id(key), episode) != episode:
                    raise ValueError(f"{key!r} is mapped to two episodes.")
            except ValueError as error:
                raise LabelError(f"The episode map, {where}: {error}") from error

    @staticmethod
    def _entries(given: EpisodeMap) -> Iterable[tuple[str, Any, Any]]:
        loaded = files.load_json(Path(str(given)).expanduser()) if str(given).lower().endswith(".json") else given
        if isinstance(loaded, Mapping):
            yield from ((f"key {key!r}", key, value) for key, value in loaded.items())
            return
        for where, record in files.records(given if isinstance(given, str | Path) else []):
            row = (
                {column_for(key) or str(key).lower(): v for key, v in record.items()}
                if isinstance(record, Mapping)
                else {}
            )
            if not isinstance(record, Mapping) or any(record.values()):
                if not {"id", "episode"} <= row.keys():
                    raise LabelError(f"The episode map, {where}: it needs the columns `id` and `episode`.")
                yield where, row["id"], row["episode"]

    def __call__(self, value: Any) -> int | None:
        """The episode for a cell, or `None` if the map skips it."""
        if isinstance(value, Ids):
            if self._episodes is None and value.episode_index is None:
                raise ValueError(
                    "This source's ids are not episode indices. Give --episode-map, a table with the columns `id` "
                    f"and `episode`, where an id is {value.described}."
                )
            keys = [key for key in (*value.names, value.episode_index) if key is not None]
            value = value.episode_index
        else:
            keys = [value]
        if self._episodes is None:
            try:
                if (episode := cells.whole(value)) is not None:
                    return episode
            except ValueError as error:
                raise ValueError(f"episode: {error} To use ids of your own, give --episode-map.") from error
            raise ValueError("No episode. Fill in the `episode` column on every row, or choose a source with --from.")
        if isinstance(value, int | str) and len(keys) > 1 and any(_id(key) in self._episodes for key in keys[:-1]):
            keys.pop()
        found = {self._episodes[_id(key)] for key in keys if _id(key) in self._episodes}
        if len(found) != 1:
            names = " or ".join(repr(key) for key in keys)
            fault = "sends these to different episodes" if found else "lacks it. Add it, with no episode to skip it"
            raise ValueError(f"Id {names}: the episode map {fault}.")
        return found.pop()


@dataclass(frozen=True, eq=False)
class Ids:
    """What another tool calls an episode."""

    names: tuple[Any, ...]
    described: str
    episode_index: Any = None


def _id(value: Any) -> str:
    """An id as text, less the `.0` that pandas and spreadsheets put after whole numbers."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


@dataclass
class TableParser:
    """`style` is the default style. Frame numbers count at `fps`, if that is not the dataset's rate."""

    episodes: EpisodeIds
    style: str
    fps: float | None
    problems: Problems
    summary: Summary

    def parse(self, records: Iterable[Record], into: Spool[Packed]) -> None:
        claimed: dict[int, Ids] = {}
        episode_of = lru_cache(_BATCH, typed=True)(self.episodes)
        for number, batch in enumerate(batched(records, _BATCH)):
            if number * _BATCH + len(batch) > files.MAX_ROWS:
                raise LabelError(f"There are more than the limit of {files.MAX_ROWS:,} rows. Import them in parts.")
            labels: dict[int, list[Packed]] = defaultdict(list)
            for where, values in self._rows(batch):
                try:
                    if (episode := episode_of(ids := values[0])) is None:
                        self.summary.skipped += 1
                    elif isinstance(ids, Ids) and claimed.setdefault(episode, ids) is not ids:
                        raise ValueError(f"Episode {episode} is labelled by more than one entry. Keep one.")
                    else:
                        labels[episode] += self._labels(where, *values)
                except ValueError as error:
                    self.problems.add(where, str(error))
            for episode, packed in labels.items():
                into.add(episode, packed)

    def _rows(self, batch: Sequence[Record]) -> Iterator[tuple[str, tuple[Any, ...]]]:
        """The parsed cells of each sound row that is not empty, in the order of `_PARSERS`."""
        places, rows = map(list, zip(*batch, strict=True))
        faults: dict[int, str] = {}
        for position, row in enumerate(rows):
            if not isinstance(row, (dict, Mapping)):
                faults[position] = "A row must be an object with keys such as episode, start and label."
                rows[position] = {}
        headings = list(dict.fromkeys(chain.from_iterable(rows)))
        try:
            check_header(headings)
        except ValueError as error:
            self.problems.add("the columns", str(error))
            self.problems.raise_any()
        self.summary.ignored_columns |= {str(key) for key in headings if key and not column_for(key)}

        columns: dict[str, list[Any]] = {}
        for key in headings:
            if column := column_for(key):
                values = _parse_column(key, _PARSERS[column], [row.get(key) for row in rows], faults)
                if (earlier := columns.setdefault(column, values)) is values:
                    continue
                for position, value in enumerate(values):
                    if earlier[position] is None:
                        earlier[position] = value
                    elif value not in (None, earlier[position]):
                        faults[position] = f"More than one column gives the {column}, among them {key!r}. Keep one."
        for position, fault in sorted(faults.items()):
            self.problems.add(places[position], fault)
        empty = (None,) * len(_PARSERS)
        blank = [None] * len(rows)
        parsed = zip(places, zip(*(columns.get(name, blank) for name in _PARSERS), strict=True), strict=True)
        return (row for position, row in enumerate(parsed) if row[1] != empty and position not in faults)

    def _labels(self, where: str, *values: Any) -> list[Packed]:
        _, content, say, calls, column, style, role, camera, start, end, start_frame, end_frame = values
        if self.fps:
            start = start if start_frame is None else start_frame / self.fps
            end = end if end_frame is None else end_frame / self.fps
            start_frame = end_frame = None
        labels: list[Packed] = []
        if content or calls or not say:
            style = style or (None if calls and not content else self.style)
            row = role, content, None if style == NO_STYLE else style, camera, calls
            labels.append((where, row, start_frame, end_frame, start, end, column))
        if say:
            row = "assistant", None, None, None, cells.speech(say)
            labels.append((where, row, start_frame, None, start, None, None))
        return labels


def _parse_column(key: object, parse: Callable[[Any], Any], column: list[Any], faults: dict[int, str]) -> list[Any]:
    with suppress(ValueError, TypeError):  # Most cells repeat. A bad or unhashable one takes the slow way.
        return list(map(lru_cache(None, typed=True)(parse), column))
    values: list[Any] = [None] * len(column)
    for position, cell in enumerate(column):
        try:
            values[position] = parse(cell)
        except ValueError as error:
            faults.setdefault(position, f"{key}: {error}")
    return values


def _episode(value: Any) -> Ids | str | None:
    if isinstance(value, Ids):
        return value
    return _id(value) if cells.name(value) else None


def _column(value: Any) -> str | None:
    name = cells.name(value)
    if name is not None and name.lower() not in LANGUAGE_COLUMNS:
        raise ValueError(f"{name!r} is neither {' nor '.join(sorted(LANGUAGE_COLUMNS))}.")
    return name and name.lower()


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "episode": _episode,
    "content": cells.text,
    "say": cells.text,
    "tool_calls": cells.tool_calls,
    "column": _column,
    **dict.fromkeys(("style", "role", "camera"), cells.name),
    **dict.fromkeys(("start", "end"), cells.seconds),
    **dict.fromkeys(("start_frame", "end_frame"), cells.whole),
}

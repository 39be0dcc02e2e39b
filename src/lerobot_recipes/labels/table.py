"""Turn a reader's records into labels, filed by episode."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lerobot.utils.constants import LANGUAGE_COLUMNS

from . import cells, files
from .header import check_header, column_for
from .model import NO_STYLE, Label, LabelError, Problems, Record, Row, Spool
from .summary import Summary

EpisodeMap = Mapping[Any, int | None] | str | Path
_BATCH = 20_000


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
        loaded = files.load_json(Path(given)) if str(given).lower().endswith(".json") else given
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


@dataclass(frozen=True)
class Ids:
    """What another tool calls an episode."""

    names: tuple[Any, ...]
    described: str
    episode_index: Any = None


def _id(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


@dataclass
class TableParser:
    """`style` is the default style. Frame numbers count at `fps`, if that is not the dataset's rate."""

    episodes: EpisodeIds
    style: str
    fps: float | None
    problems: Problems
    summary: Summary
    _layouts: dict[tuple[Any, ...], list[tuple[Any, str, Callable[[Any], Any]]]] = field(default_factory=dict)

    def parse(self, records: Iterable[Record], into: Spool[Label]) -> None:
        pending: dict[int, list[Label]] = defaultdict(list)
        claimed: dict[int, Ids] = {}
        count = 0
        for count, (where, record) in enumerate(records, 1):
            try:
                if not (values := self._values(record)):
                    continue
                if (episode := self.episodes(ids := values.get("episode"))) is None:
                    self.summary.skipped += 1
                    continue
                if isinstance(ids, Ids) and claimed.setdefault(episode, ids) is not ids:
                    raise ValueError(f"Episode {episode} is labelled by more than one entry. Keep one.")
                pending[episode] += self._labels(where, values)
            except ValueError as error:
                self.problems.add(where, str(error))
            if count > files.MAX_ROWS:
                raise LabelError(f"There are more than the limit of {files.MAX_ROWS:,} rows. Import them in parts.")
            if count % _BATCH == 0:
                _flush(pending, into)
        _flush(pending, into)

    def _values(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The cells that are not empty, parsed, by column."""
        if not isinstance(record, dict | Mapping):
            raise ValueError("A row must be an object with keys such as episode, start and label.")
        if (layout := self._layouts.get(headings := tuple(record))) is None:
            check_header(headings)
            self.summary.ignored_columns |= {str(key) for key in headings if key and not column_for(key)}
            layout = [(key, column, _PARSERS[column]) for key in headings if (column := column_for(key))]
            if headings and not any(column in ("content", "say", "tool_calls") for _, column, _ in layout):
                raise ValueError("No column holds the text. Name it `content`, or choose a source with --from.")
            self._layouts[headings] = layout
        values: dict[str, Any] = {}
        for key, column, parse in layout:
            if (cell := record[key]) is None or (isinstance(cell, str) and not cell):
                continue
            try:
                value = parse(cell)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from error
            if value is not None and values.setdefault(column, value) != value:
                raise ValueError(f"More than one column gives the {column}, among them {key!r}. Keep one.")
        return values

    def _labels(self, where: str, values: dict[str, Any]) -> list[Label]:
        get = values.get
        if self.fps:
            for edge in ("start", "end"):
                if (frame := values.pop(f"{edge}_frame", None)) is not None:
                    values.setdefault(edge, frame / self.fps)
        content, calls, say = get("content"), get("tool_calls"), get("say")
        labels = []
        if content or calls or not say:
            style = get("style", None if calls and not content else self.style)
            row = Row(get("role"), content, None if style == NO_STYLE else style, get("camera"), calls)
            labels.append(
                Label(where, row, get("start_frame"), get("end_frame"), get("start"), get("end"), get("column"))
            )
        if say:
            row = Row("assistant", None, None, None, cells.speech(say))
            labels.append(Label(where, row, get("start_frame"), start=get("start")))
        return labels


def _flush(pending: dict[int, list[Label]], into: Spool[Label]) -> None:
    for episode, labels in pending.items():
        into.add(episode, labels)
    pending.clear()


def _column(value: Any) -> str | None:
    name = cells.name(value)
    if name is not None and name.lower() not in LANGUAGE_COLUMNS:
        raise ValueError(f"{name!r} is neither {' nor '.join(sorted(LANGUAGE_COLUMNS))}.")
    return name and name.lower()


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "episode": lambda value: None if value != value else value,
    "content": cells.text,
    "say": cells.text,
    "tool_calls": cells.tool_calls,
    "column": _column,
    **dict.fromkeys(("style", "role", "camera"), cells.name),
    **dict.fromkeys(("start", "end"), cells.seconds),
    **dict.fromkeys(("start_frame", "end_frame"), cells.whole),
}

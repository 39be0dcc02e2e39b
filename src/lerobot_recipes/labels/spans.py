"""Between spans of frames, which people write, and rows that hold until the next one, which datasets store."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from lerobot.datasets.language import known_styles
from lerobot.utils.constants import LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from .model import Episode, Label, Row, Span


class Clock:
    """An episode's frame boundaries: each frame's timestamp, then the end of the last frame."""

    def __init__(self, times: np.ndarray, fps: float) -> None:
        self.frames = len(times)
        self._step = 1 / fps
        self.edges: list[float] = [*times.tolist(), float(times[-1]) + self._step]
        self.increasing = bool(np.all(np.diff(self.edges) > 0))

    @cached_property
    def _halfway(self) -> list[float]:
        # The margin sends a time halfway between two frames to the first, however float32 rounded them.
        edges = np.array([self.edges[0] - self._step, *self.edges, self.edges[-1] + self._step])
        return ((edges[:-1] + edges[1:]) / 2 + self._step / 1000).tolist()

    def snap(
        self, start: int | None, end: int | None, start_time: float | None, end_time: float | None
    ) -> tuple[int | None, int | None]:
        """The start and end in frames. The end may lie past the episode's, and an empty span right on it."""
        if start_time is not None:
            nearest = self._nearest(start_time)
            if nearest == self.frames and start_time < self.edges[-1] - self._step / 100:
                nearest -= 1
            start = _agreed("start", start, nearest)
        if end_time is not None:
            end = _agreed("end", end and min(end, self.frames + 1), self._nearest(end_time))
        if start is not None:
            if start >= self.frames and not start == end == self.frames:
                raise ValueError(self._past_the_end(start_time))
            if end is not None and end < start:
                raise ValueError("The label ends before it starts. Swap the two, or leave the end empty.")
        return start, end

    def _nearest(self, t: float) -> int:
        if (frame := bisect_left(self._halfway, t) - 1) < 0:
            raise ValueError(f"The time lies before the episode's first frame, at {self.edges[0]:g} s. Give frames.")
        return frame

    def _past_the_end(self, seconds: float | None) -> str:
        fault = f"Starts past the end of the episode, which has {self.frames} frames ({self.edges[-1]:g} s)."
        if seconds is None:
            return f"{fault} Frames count from 0 in each episode, at the dataset's rate unless you give --fps."
        return f"{fault} Were frames given as seconds? Then name the columns start_frame and end_frame."


def _agreed(edge: str, frame: int | None, nearest: int) -> int:
    if frame is not None and frame != nearest:
        raise ValueError(f"`{edge}` and `{edge}_frame` name different frames. Keep one of the two columns.")
    return nearest


def to_rows(spans: Iterable[Span], frames: int, extend: bool, untidy: Counter[str]) -> list[tuple[int, Row]]:
    """One style's rows, each after its frame. On each frame, the latest start among the spans that cover it wins."""
    groups: dict[int, list[tuple[Row, int | None]]] = defaultdict(list)
    for _, row, start, stop in spans:
        groups[start].append((row, stop))
    result: list[tuple[int, Row]] = []
    covering: list[tuple[int, list[Row]]] = []

    def close(frame: int) -> None:
        if result and not (last := result[-1][1]).blank:
            result.append((frame, Row(last.role, None, last.style, None, None)))

    for start, following in pairwise([*sorted(groups), frames]):
        group = [span for span in groups[start] if not span[0].blank]
        stops = [stop for _, stop in group or groups[start]]
        end = max(following if stop is None else stop for stop in stops)
        if covering := [entry for entry in covering if entry[0] > start]:
            untidy["overlaps"] += 1
        if end > frames:
            untidy["clipped"] += 1
        covering.append((end, list(dict.fromkeys(row for row, _ in group))))
        frame = start
        while frame < following and covering:
            end, rows = covering[-1]
            if end > frame:
                result += [(frame, row) for row in rows]
                if not rows:
                    close(frame)
                frame = end
            if end <= following:
                covering.pop()
        if frame < following:
            untidy["gaps"] += 1
            if not extend:
                close(frame)
    untidy["late_starts"] += bool(result and result[0][0] and result[0][1].style == "subtask")
    return result


def to_labels(episode: Episode) -> Iterator[Label]:
    """An episode's rows as labels, each once. A label has an end only where a gap follows it."""
    frames, known = len(episode.times), known_styles()
    times = episode.times.tolist()
    marks: dict[str | None, dict[float | None, dict[Row, None]]] = defaultdict(lambda: defaultdict(dict))
    for _, stamped in episode.lists:
        for t, row in stamped:
            rows = marks[row.style][t]
            if not row.blank:
                rows[_plain(row)] = None
    for style, by_time in marks.items():
        column = None if style is None or style in known else LANGUAGE_PERSISTENT
        yield from (Label(row, None, column=column) for row in by_time.pop(None, ()))
        # A row between two frames is first active on the later one.
        steps = [(bisect_left(times, t), by_time[t]) for t in sorted(t for t in by_time if t is not None)]
        for (start, rows), (following, next_rows) in pairwise([*steps, (frames, {})]):
            end = following if following == start or (following < frames and not next_rows) else None
            if style == "task_aug" and end == start:  # Paraphrases count whatever their time.
                start, end = min(start, frames - 1), None
            yield from (Label(row, start, end, column=column) for row in rows)
    for frame, row in dict.fromkeys((frame, _plain(row)) for frame, row in episode.events):
        yield Label(row, frame, column=None if row.style is None or row.style in known else LANGUAGE_EVENTS)


def _plain(row: Row) -> Row:
    """A table cannot tell empty text from none."""
    return Row(*(value or None for value in row)) if "" in row else row  # type: ignore[arg-type]

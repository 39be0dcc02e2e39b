"""The label table's columns, under the names that people give them."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rapidfuzz.distance import OSA

_UNITS = ("", "s", "sec", "secs", "second", "seconds", "time", "times", "timesec", "timeseconds")
_SPELLINGS = {
    "episode": ("episode", "episodeindex"),
    "content": ("content", "label", "text", "subtask"),
    "start": tuple(f"start{unit}" for unit in _UNITS),
    "end": tuple(f"end{unit}" for unit in _UNITS),
    **{column: (column.replace("_", ""),) for column in ("start_frame", "end_frame", "tool_calls")},
    **{column: (column,) for column in ("style", "role", "camera", "say", "column")},
}
_COLUMNS = {spelling: column for column, spellings in _SPELLINGS.items() for spelling in spellings}
_ENDING = re.compile(r"end(?!eff)|stop|finish|until|duration|to$")


@lru_cache(maxsize=1024)
def column_for(heading: object) -> str | None:
    """The column that `heading` names, whatever its case, spacing and punctuation."""
    return _COLUMNS.get(_letters(heading))


def check_header(headings: Iterable[object]) -> None:
    """Refuse a heading that would be ignored, though it looks meant for a column that the table lacks."""
    headings = list(headings)
    present = {column_for(heading) for heading in headings}
    if headings and not present & {"content", "say", "tool_calls"}:
        raise ValueError(
            f"None of {', '.join(map(repr, headings)):.200} holds the text. Name that column `content`, "
            "or choose a source with --from."
        )
    for heading in headings:
        if column_for(heading):
            continue
        letters = _letters(heading)
        if _ENDING.match(letters) and not present & {"end", "end_frame"}:
            raise ValueError(
                f"The column {heading!r} may say where labels end. Give that as `end` in seconds or as `end_frame`, "
                "or delete the column."
            )
        for spelling, column in _COLUMNS.items():
            if column not in present and len(letters) > 2 and OSA.distance(letters, spelling) == 1:
                raise ValueError(f"Unknown column {heading!r}. Did you mean {column!r}? If not, delete the column.")


def _letters(heading: object) -> str:
    return re.sub(r"[\W_]", "", str(heading).lower())

"""Binding expressions, such as `active_at(t, style=subtask)`."""

import re
from typing import NamedTuple

from .language import CAMERA_PREFIX, EVENT_ONLY_STYLES, PERSISTENT_STYLES, ROLES, misspelt_style, unknown

DEFAULT_BINDINGS = {
    **{style: f"active_at(t, style={style})" for style in ("subtask", "plan", "memory")},
    "interjection": "emitted_at(t, style=interjection)",
    "speech": "emitted_at(t, role=assistant, tool_name=say)",
    "vqa_query": "emitted_at(t, style=vqa, role=user)",
    "vqa": "emitted_at(t, style=vqa, role=assistant)",
}

_COMMON = ("role", "camera", "tool_name", "dropout")
_ARGUMENTS = {
    "active_at": ("style", *_COMMON),
    "emitted_at": ("style", *_COMMON),
    "nth_prev": ("style", "offset", *_COMMON),
    "nth_next": ("style", "offset", *_COMMON),
    "paraphrase": _COMMON,
}


class Query(NamedTuple):
    """Which row a binding asks for."""

    resolver: str
    style: str | None = None
    role: str | None = None
    camera: str | None = None
    tool_name: str | None = None
    offset: int = 1

    @property
    def reads_events(self) -> bool:
        return self.resolver == "emitted_at" and self.style not in PERSISTENT_STYLES

    @property
    def reads_persistent(self) -> bool:
        return self.style is not None and self.style not in EVENT_ONLY_STYLES

    def checked(self) -> "Query":
        """This query, or a `ValueError` if it is a mistake."""
        if self.style is not None and (meant := misspelt_style(self.style)):
            raise ValueError(
                f"Unknown style {self.style!r}. Did you mean {meant!r}? If not, add it with register_style()."
            )
        if self.resolver != "emitted_at" and not self.reads_persistent:
            if self.style is None:
                raise ValueError(f"{self.resolver} needs a persistent style, as in style=subtask.")
            raise ValueError(
                f"{self.resolver} reads persistent styles, and {self.style!r} is an event style. "
                f"Use emitted_at(t, style={self.style})."
            )
        if self.role is not None and self.role not in ROLES:
            raise ValueError(unknown("role", self.role, ROLES))
        if self.camera is not None and not self.camera.startswith(CAMERA_PREFIX):
            meant = CAMERA_PREFIX + self.camera.rpartition(".")[2]
            raise ValueError(f"Camera {self.camera!r} is not a camera key. Did you mean {meant!r}?")
        if self.offset < 1:
            raise ValueError(f"offset must be 1 or more, got {self.offset}.")
        return self


def parse_binding(expression: str) -> tuple[Query, float]:
    """The query that `expression` spells, and its dropout."""
    call = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", expression)
    if call is None:
        raise ValueError(f"{expression!r} is not a resolver call. Write it like 'active_at(t, style=subtask)'.")
    resolver = call[1]
    if resolver not in _ARGUMENTS:
        raise ValueError(unknown("resolver", resolver, _ARGUMENTS))

    given: dict[str, str] = {}
    for argument in map(str.strip, call[2].split(",")):
        if argument in ("", "t"):
            continue
        pair = re.fullmatch(r"""(\w+)\s*=\s*(["']?)([^"'=]+)\2""", argument)
        if pair is None:
            raise ValueError(f"Cannot read the argument {argument!r}. Write name=value, with commas between.")
        if pair[1] not in _ARGUMENTS[resolver]:
            raise ValueError(unknown(f"{resolver} argument", pair[1], _ARGUMENTS[resolver]))
        if pair[1] in given:
            raise ValueError(f"The argument {pair[1]!r} is given twice. Keep one.")
        given[pair[1]] = pair[3]

    try:
        offset, dropout = int(given.get("offset", 1)), float(given.get("dropout", 0))
    except ValueError:
        raise ValueError(f"In {expression!r}, offset must be a whole number and dropout a number.") from None
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout is a share from 0 to 1, got {given['dropout']}.")
    style = "task_aug" if resolver == "paraphrase" else given.get("style")
    query = Query(resolver, style, given.get("role"), given.get("camera"), given.get("tool_name"), offset)
    return query.checked(), dropout

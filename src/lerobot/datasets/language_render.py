"""Resolve language rows and render one frame from them."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from .language import LanguageRow
from .language_timeline import Rows, paraphrases, rows_at, single
from .recipe import TrainingRecipe
from .recipe_bindings import Query
from .recipe_renderer import Frame, FromRows, Renderer, pick

RenderedMessages = dict[str, Any]

_recent: deque[Renderer] = deque(maxlen=8)


def as_rows(rows: Any) -> Rows:
    """A column's value as a list of dicts. It may be `None`, or hold Arrow scalars or nulls."""
    if rows is None:
        return []
    if type(rows) is list and set(map(type, rows)) <= {dict}:
        return rows
    plain = [row.as_py() if hasattr(row, "as_py") else row for row in rows]
    if not all(row is None or isinstance(row, Mapping) for row in plain):
        raise TypeError(f"Language rows must be dicts, got {rows!r:.200}.")
    return [row for row in plain if row is not None]


def _find(query: Query, t: float, persistent: Rows, events: Rows = ()) -> LanguageRow | None:
    return single(rows_at(query.checked(), as_rows(persistent), as_rows(events), t))


def active_at(
    t: float,
    *,
    persistent: Rows,
    style: str | None = None,
    role: str | None = None,
    tool_name: str | None = None,
    camera: str | None = None,
) -> LanguageRow | None:
    """The latest persistent row at or before `t`, unless its style has ended."""
    return _find(Query("active_at", style, role, camera, tool_name), t, persistent)


def emitted_at(
    t: float,
    *,
    persistent: Rows,
    events: Rows,
    style: str | None = None,
    role: str | None = None,
    tool_name: str | None = None,
    camera: str | None = None,
) -> LanguageRow | None:
    """The event on this frame, or the persistent row stamped with exactly `t`."""
    return _find(Query("emitted_at", style, role, camera, tool_name), t, persistent, events)


def nth_prev(
    t: float,
    *,
    persistent: Rows,
    style: str | None = None,
    offset: int = 1,
    role: str | None = None,
    tool_name: str | None = None,
    camera: str | None = None,
) -> LanguageRow | None:
    """The row `offset` places before the active one. In a gap, the previous row is the one that ended."""
    return _find(Query("nth_prev", style, role, camera, tool_name, offset), t, persistent)


def nth_next(
    t: float,
    *,
    persistent: Rows,
    style: str | None = None,
    offset: int = 1,
    role: str | None = None,
    tool_name: str | None = None,
    camera: str | None = None,
) -> LanguageRow | None:
    """The row `offset` places after the active one. Before the first row, next is the first."""
    return _find(Query("nth_next", style, role, camera, tool_name, offset), t, persistent)


def _compiled(recipe: TrainingRecipe) -> Renderer:
    """Recipes can be edited in place, so they are remembered by content."""
    for renderer in tuple(_recent):
        if renderer.recipe == recipe and list(renderer.recipe.branches()) == list(recipe.branches()):
            return renderer
    _recent.appendleft(renderer := Renderer(recipe))
    return renderer


def render_sample(
    *,
    recipe: TrainingRecipe,
    persistent: Sequence[LanguageRow] | None,
    events: Sequence[LanguageRow] | None,
    t: float,
    sample_idx: int,
    task: str | None = None,
    dataset_ctx: Any | None = None,
    default_task: str | None = None,
    training: bool = True,
) -> RenderedMessages | None:
    """Render the branch chosen for `sample_idx`, or return `None` if no branch applies.

    `task` is the frame's task. LeRobot's own step leaves it out and expects a `task_aug` rephrasing,
    else `default_task`, else the task of `dataset_ctx`. `training=False` turns dropout off.
    """
    renderer, persistent, sample_idx = _compiled(recipe), as_rows(persistent), int(sample_idx)
    if task is None:
        rephrasings = paraphrases(Query("paraphrase", "task_aug", "user"), persistent)
        task = pick(rephrasings, sample_idx) if rephrasings else default_task
    if task is None:
        task = dataset_ctx.get("task") if isinstance(dataset_ctx, Mapping) else getattr(dataset_ctx, "task", None)
    found = FromRows(renderer.queries, persistent, as_rows(events), float(t))
    return renderer.render(Frame(found.find, task, sample_idx, training))

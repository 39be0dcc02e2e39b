"""Recipes: which language rows to bind, and how to lay them out as chat turns.

LeRobot saves `dataclasses.asdict(recipe)` in checkpoints, so the two classes have exactly stock's fields.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic.dataclasses import dataclass

from .language import ROLES, MessageRole, unknown
from .recipe_bindings import DEFAULT_BINDINGS, parse_binding
from .recipe_files import Place, RecipeError, RecipeNotFoundError, find_recipe, read_yaml
from .recipe_turns import PLACEHOLDER_RE, Template, Turn, conversation, kept, split_values

__all__ = [
    "DEFAULT_BINDINGS",
    "PLACEHOLDER_RE",
    "MessageRole",
    "MessageStream",
    "MessageTurn",
    "RecipeError",
    "RecipeRoute",
    "TrainingRecipe",
    "load_recipe",
    "render_message_turns",
    "resolve_recipe_override",
]

MessageStream = Literal["high_level", "low_level"]
RecipeRoute = Literal["vqa"]

_CHOICES = {"role": ROLES, "stream": get_args(MessageStream)}
_BLOCK_KEY = {"text": "text", "image": "feature"}

logger = logging.getLogger(__name__)


class _Mistake(ValueError):
    """A mistake at `place`, below the value that is being validated."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def _explain(error: ValidationError, path: Path | None = None, lines: Mapping[Place, int] | None = None) -> RecipeError:
    """The first mistake, with its file, line and branch."""
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    place: Place = (*first["loc"], *getattr(cause, "place", ()))
    where = []
    if lines is not None:
        line = next((lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines), 1)
        where.append(f"{path}:{line}")
    if place[:1] == ("blend",) and place[1:]:
        where.append(f"branch {place[1]!r}")
        place = place[2:]
    if place:
        where.append("".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip("."))
    problem = "This key is required." if first["type"] == "missing" else f"{first['msg']}, got {first['input']!r:.80}."
    return RecipeError(": ".join([*where, str(cause or problem)]))


def _raises_recipe_errors[T](cls: type[T]) -> type[T]:
    validate: Callable[..., None] = cls.__init__

    @functools.wraps(validate)
    def init(self: T, *args: Any, **kwargs: Any) -> None:
        try:
            validate(self, *args, **kwargs)
        except ValidationError as error:
            raise _explain(error) from None

    cls.__init__ = init  # type: ignore[method-assign,assignment]
    return cls


def _refuse_unknown_keys(data: Mapping[str, Any], valid: Iterable[str], *place: str | int) -> None:
    for key in data:
        if key not in valid:
            raise _Mistake(unknown("key", key, valid), *place, key)


def _check_text(text: object, *place: str | int) -> None:
    if not isinstance(text, str):
        raise _Mistake(f"Expected text, got {text!r:.80}. Put it in quotes.", *place)
    try:
        Template(text)
    except ValueError as error:
        raise _Mistake(str(error), *place) from None


@_raises_recipe_errors
@dataclass(config=ConfigDict(extra="forbid"))
class MessageTurn:
    """One chat turn. `target` trains its text; a `low_level` stream trains the frame's actions."""

    role: MessageRole
    content: str | list[dict[str, Any]] | None = None
    stream: MessageStream | None = None
    target: bool = False
    if_present: str | None = None
    tool_calls_from: str | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data)

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            _refuse_unknown_keys(data, cls.__dataclass_fields__)
        return data

    @field_validator("role", "stream", mode="before")
    @classmethod
    def _choice(cls, value: Any, info: ValidationInfo) -> Any:
        field = str(info.field_name)
        if value is not None and value not in _CHOICES[field]:
            raise ValueError(unknown(field, value, _CHOICES[field]))
        return value

    @field_validator("content", mode="before")
    @classmethod
    def _content(cls, content: Any) -> Any:
        if not isinstance(content, list):
            if content is not None:
                _check_text(content)
            return content
        if not content:
            raise ValueError("The list of blocks is empty. Add a block, or write text.")
        for position, block in enumerate(content):
            if not isinstance(block, dict) or "type" not in block:
                raise _Mistake("A block needs a type, as in {type: text, text: ...}.", position)
            if (key := _BLOCK_KEY.get(str(block["type"]))) is None:
                raise _Mistake(unknown("block type", block["type"], _BLOCK_KEY), position, "type")
            _refuse_unknown_keys(block, ("type", key), position)
            if key not in block:
                raise _Mistake(f"A block of type {block['type']} needs the key {key!r}.", position)
            _check_text(block[key], position, key)
        return content

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.stream is None:
            raise ValueError("The turn has no stream. Add `stream: high_level` or `stream: low_level`.")
        if self.content is None and self.tool_calls_from is None:
            raise ValueError("The turn has nothing to say. Add `content` or `tool_calls_from`.")
        return self


@_raises_recipe_errors
@dataclass(config=ConfigDict(extra="forbid"))
class TrainingRecipe:
    """A conversation (`messages`), or a `blend` of named conversations with weights."""

    messages: list[MessageTurn] | None = None
    bindings: dict[str, str] | None = None
    blend: "dict[str, TrainingRecipe] | None" = None
    weight: float | None = None
    route: RecipeRoute | None = None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "TrainingRecipe":
        return _validate(data)

    @classmethod
    def from_yaml(cls, path: str | Path) -> "TrainingRecipe":
        """Load a YAML file, or the shipped recipe of that name."""
        file = find_recipe(path)
        data, lines = read_yaml(file)
        return _validate(data, file, lines)

    def branches(self) -> "dict[str, TrainingRecipe]":
        """The blend, or this recipe under the name `messages`."""
        return self.blend or {"messages": self}

    def referenced_binding_names(self) -> set[str]:
        """The bindings that some turn uses."""
        return {
            name for branch in self.branches().values() for turn in branch.messages or () for name in Turn(turn).names
        }

    def prompt_turns(self, binding: str) -> list[MessageTurn]:
        """The turns before the first assistant target that holds `${binding}`."""
        for branch in self.branches().values():
            turns = branch.messages or []
            for position, turn in enumerate(turns):
                if turn.target and turn.role == "assistant" and binding in Turn(turn).placeholders:
                    return turns[:position]
        raise RecipeError(f"The recipe has no assistant target that holds ${{{binding}}}, so it has no prompt for it.")

    @model_validator(mode="before")
    @classmethod
    def _share_bindings(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        _refuse_unknown_keys(data, cls.__dataclass_fields__)
        shared, blend = data.get("bindings"), data.get("blend")
        if not (isinstance(shared, Mapping) and isinstance(blend, Mapping)):
            return data
        blend = dict(blend)
        for name, branch in blend.items():
            if isinstance(branch, Mapping) and isinstance(own := branch.get("bindings") or {}, Mapping):
                blend[name] = {**branch, "bindings": {**shared, **own}}
        return {**data, "blend": blend}

    @field_validator("bindings")
    @classmethod
    def _bindings(cls, bindings: dict[str, str] | None) -> dict[str, str] | None:
        for name, expression in (bindings or {}).items():
            if not PLACEHOLDER_RE.fullmatch(f"${{{name}}}"):
                raise _Mistake("A binding's name is made of ASCII letters, digits and underscores.", name)
            try:
                parse_binding(expression)
            except ValueError as error:
                raise _Mistake(str(error), name) from None
        return bindings

    @field_validator("weight", mode="wrap")
    @classmethod
    def _weight(cls, given: Any, as_number: Callable[[Any], float | None]) -> float | None:
        weight = as_number(given)
        if weight is not None and (isinstance(given, bool) or not 0 < weight < math.inf):
            raise ValueError(f"A weight must be a positive, finite number, got {given!r}.")
        return weight

    @field_validator("route", mode="before")
    @classmethod
    def _route(cls, route: Any) -> Any:
        if route not in (None, "vqa", "event"):
            raise ValueError(unknown("route", route, ("vqa", "event")))
        return route and "vqa"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.messages is None) == (self.blend is None):
            raise ValueError("A recipe needs exactly one of `messages` and `blend`.")
        if self.messages is not None:
            self._check_messages(self.messages)
        else:
            self._check_blend(self.blend or {})
        return self

    def _check_messages(self, messages: list[MessageTurn]) -> None:
        known = {"task", *DEFAULT_BINDINGS, *(self.bindings or ())}
        for position, turn in enumerate(messages):
            for name in Turn(turn).names:
                if name not in known:
                    key = {turn.tool_calls_from: "tool_calls_from", turn.if_present: "if_present"}.get(name, "content")
                    message = f"{unknown('binding', name, known)} Declare your own under `bindings`."
                    raise _Mistake(message, "messages", position, key)
        if not any(turn.target or turn.stream == "low_level" for turn in messages):
            raise _Mistake("Nothing is trained. Give a turn `target: true` or `stream: low_level`.", "messages")
        if self.route and self.weight is None:
            self.weight = 1.0

    def _check_blend(self, blend: "dict[str, TrainingRecipe]") -> None:
        if not blend:
            raise _Mistake("The blend is empty. Add a branch.", "blend")
        if self.route is not None:
            raise _Mistake("A route belongs on a branch, not beside `blend`.", "route")
        for name, branch in blend.items():
            if branch.blend is not None:
                raise _Mistake("A branch cannot hold a blend: a blend is one level deep.", "blend", name, "blend")
            if branch.weight is None:
                raise _Mistake("The branch has no weight. Add one, such as `weight: 0.5`.", "blend", name)
            if (self.bindings or {}).keys() - (branch.bindings or {}).keys():  # A branch given as an object.
                blend[name] = dataclasses.replace(branch, bindings=(self.bindings or {}) | (branch.bindings or {}))


_ADAPTER = TypeAdapter(TrainingRecipe)


def _validate(data: Any, path: Path | None = None, lines: Mapping[Place, int] | None = None) -> TrainingRecipe:
    if not isinstance(data, Mapping):
        raise RecipeError(
            f"{f'{path}:1: ' if path else ''}A recipe is a mapping that starts with `messages:` or `blend:`."
        )
    try:
        return _ADAPTER.validate_python(dict(data))
    except ValidationError as error:
        raise _explain(error, path, lines) from None


RecipeSource = TrainingRecipe | Mapping[str, Any] | str | Path


def load_recipe(path: RecipeSource) -> TrainingRecipe:
    """Load a recipe from a YAML path, a shipped recipe's name or a dict. A recipe is returned as it is."""
    if isinstance(path, TrainingRecipe):
        return path
    return TrainingRecipe.from_yaml(path) if isinstance(path, str | Path) else TrainingRecipe.from_dict(path)


def resolve_recipe_override(
    recipe: TrainingRecipe | dict[str, Any] | None, recipe_path: str | Path | None
) -> TrainingRecipe | None:
    """The recipe at `recipe_path`, else the inline one: checkpoints carry paths from other machines."""
    if recipe_path is not None:
        try:
            return load_recipe(recipe_path)
        except RecipeNotFoundError:
            if recipe is None:
                raise
            logger.warning("Recipe file %s was not found; using the recipe stored in the policy config.", recipe_path)
    return None if recipe is None else load_recipe(recipe)


def render_message_turns(turns: Sequence[MessageTurn], bindings: dict[str, Any]) -> dict[str, list[Any]]:
    """Fill in `turns` from bindings that are rows, plain strings or `None`. No turn needs to be a target."""
    compiled = [Turn(turn) for turn in turns]
    texts, calls = split_values({name: bindings.get(name) for turn in compiled for name in turn.names})
    left = kept(compiled, texts)
    for name in (name for turn in left for name in turn.placeholders):
        if name not in bindings:
            raise ValueError(f"No value for ${{{name}}}. Pass one, or None if it is missing.")
    return conversation(left, texts, calls)

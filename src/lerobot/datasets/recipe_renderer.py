"""The renderer: which branches of a recipe apply to a frame, which one is chosen, and its sample."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from hashlib import blake2b
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from .language import unknown
from .language_timeline import Fault, Rows, Value, WithCalls, resolve
from .recipe import DEFAULT_BINDINGS, RecipeError, TrainingRecipe
from .recipe_bindings import Query, parse_binding
from .recipe_turns import Calls, Texts, Turn, conversation, kept

Sample = dict[str, Any]
Supervision = Literal["any", "text", "action"]
FALLBACK = "task"
_BLAKE = blake2b(digest_size=8)


def digest(salt: bytes, index: int) -> bytes:
    state = _BLAKE.copy()  # Quicker than a new one.
    state.update(b"%b%d" % (salt, index))
    return state.digest()


def chance(salt: bytes, index: int) -> float:
    """A number from 0 to 1 that depends on its arguments alone."""
    return int.from_bytes(digest(salt, index)) / 2**64


def chances(salt: bytes, indices: np.ndarray) -> np.ndarray:
    """`chance` for each index."""
    return np.frombuffer(b"".join([digest(salt, index) for index in indices.tolist()]), ">u8") / 2.0**64


def pick(texts: Sequence[str], index: int) -> str:
    """The paraphrase for a sample index."""
    return texts[int.from_bytes(digest(b"task_aug:", index)) % len(texts)]


@dataclass(slots=True)
class Frame:
    """All that the renderer knows of a frame."""

    find: Callable[[int], Value]
    """What the renderer's query in a slot finds."""
    task: str | None
    index: int
    """The sample index, which decides every draw."""
    training: bool = True
    annotated: bool = True
    episode: int | None = None
    number: int | None = None
    state: bytes | None = None
    """The `shape` of each value, if the source knows them. The renderer remembers its verdicts on each state."""

    def __str__(self) -> str:
        place = "" if self.episode is None or self.number is None else f"episode {self.episode}, frame {self.number}, "
        return f"the frame at {place}sample index {self.index}"


class FromRows(dict[int, Value]):
    """Resolves each query from raw rows when it is first needed."""

    find = dict.__getitem__

    def __init__(self, queries: list[Query], persistent: Rows, events: Rows, t: float) -> None:
        self._source = queries, persistent, events, t

    def __missing__(self, slot: int) -> Value:
        queries, persistent, events, t = self._source
        value = self[slot] = resolve(queries[slot], persistent, events, t)
        return value


def shape(value: Value) -> int:
    """A small number, equal for values that `Branch.fit` cannot tell apart."""
    if isinstance(value, str):
        return 1 + bool(value.strip())
    if isinstance(value, WithCalls):
        return 2 + shape(value.text)
    return 0 if value is None else 5 if isinstance(value, Fault) else 2


class Binding(NamedTuple):
    name: str
    slot: int | None
    """`None` for the frame's own task."""
    resolver: str = ""
    dropout: float = 0.0

    @property
    def salt(self) -> bytes:
        return b"dropout:%b:" % self.name.encode()


class LabelError(ValueError):
    """A binding met rows that are ambiguous or unreadable."""

    def __init__(self, message: str, binding: str = "", problem: str = "") -> None:
        super().__init__(message)
        self.binding, self.problem = binding, problem


Fit = tuple[list[Turn], Texts, Calls]


class Branch:
    """One conversation of a recipe, compiled. Its queries are added to `queries`."""

    def __init__(self, name: str, recipe: TrainingRecipe, queries: list[Query], supervision: Supervision) -> None:
        self.name, self.weight, self.routed = name, recipe.weight or 1.0, recipe.route is not None
        self.turns = [Turn(turn) for turn in recipe.messages or ()]
        self.prompt = self.turns[: next((n for n, turn in enumerate(self.turns) if turn.target), 0)]
        """The turns before the first target."""
        self._supervision = supervision

        expressions = DEFAULT_BINDINGS | (recipe.bindings or {})
        self.bindings: list[Binding] = []
        for used in dict.fromkeys(used for turn in self.turns for used in turn.names):
            if used not in expressions:
                self.bindings.append(Binding(used, None))
                continue
            query, dropout = parse_binding(expressions[used])
            if query not in queries:
                queries.append(query)
            self.bindings.append(Binding(used, queries.index(query), query.resolver, dropout))
        self.triggers = [binding for binding in self.bindings if binding.resolver == "emitted_at"]
        self.has_dropout = any(binding.dropout for binding in self.bindings)
        self._verdicts: dict[bytes | None, list[Turn] | str] = {}

    def bind(self, frame: Frame) -> tuple[Texts, Calls]:
        texts, calls = {}, {}
        for binding in self.bindings:
            name, slot, resolver, dropout = binding
            if dropout and frame.training and chance(binding.salt, frame.index) < dropout:
                continue
            value = frame.task if slot is None else frame.find(slot)
            if isinstance(value, str):
                texts[name] = value
            elif value is None:
                if resolver == "paraphrase" and frame.task is not None:
                    texts[name] = frame.task
            elif isinstance(value, WithCalls):
                texts[name], calls[name] = value
            elif isinstance(value, Fault):
                message = f"Branch {self.name!r}, binding {name!r}, on {frame}: {value.message}"
                raise LabelError(message, name, value.message)
            else:
                texts[name] = pick(value, frame.index)
        return texts, calls

    def fit(self, frame: Frame) -> Fit | str:
        """What to render on this frame, or the reason why the branch does not apply."""
        verdict = self._verdicts.get(frame.state)
        if verdict is None and self.routed and all(frame.find(b.slot) is None for b in self.triggers):  # type: ignore[arg-type]
            return "it is routed, and none of its emitted_at bindings matches"
        texts, calls = self.bind(frame)
        if verdict is None:
            verdict = self._judge(texts, calls)
            if frame.state and not self.has_dropout:
                self._verdicts[frame.state] = verdict
        return verdict if isinstance(verdict, str) else (verdict, texts, calls)

    def applies(self, frame: Frame) -> bool:
        return not isinstance(self.fit(frame), str)

    def _judge(self, texts: Texts, calls: Calls) -> list[Turn] | str:
        if self.routed and not any(binding.name in texts for binding in self.triggers):
            return "it is routed, and its emitted_at bindings are dropped out"
        turns = kept(self.turns, texts)
        text = action = False
        for turn in turns:
            if lacking := turn.lacks(texts, calls):
                return f"a turn needs {lacking!r}, which is missing or blank"
            text = text or turn.target
            action = action or turn.stream == "low_level"
        if not (text or action):
            return "if_present drops every target and low_level turn"
        if self.prompt and turns[0] not in self.prompt:
            return "if_present drops every turn before the first target"
        if self._supervision == "text" and not text:
            return "if_present drops every target"
        if self._supervision == "action" and not any(t.stream == "low_level" and t.has_text(texts) for t in turns):
            return "no low_level turn with text is left"
        return turns


class Lottery:
    """A draw by weight, in declaration order."""

    def __init__(self, salt: bytes, branches: list[Branch]) -> None:
        self.branches, self._salt = branches, salt
        weights = [branch.weight for branch in branches]
        self._total, self._bounds = sum(weights), list(accumulate(weights))[:-1]

    def draw(self, index: int) -> Branch | None:
        if self._bounds:
            return self.branches[bisect_right(self._bounds, chance(self._salt, index) * self._total)]
        return self.branches[0] if self.branches else None

    def draw_each(self, indices: np.ndarray) -> np.ndarray:
        """For each index, the position in `branches` of what `draw` gives."""
        if not self._bounds:
            return np.zeros(len(indices), np.intp)
        return np.searchsorted(self._bounds, chances(self._salt, indices) * self._total, side="right")


def action_text(turns: list[Turn], texts: Texts) -> str:
    """The prompt of a policy that reads only `task`."""
    return "\n".join([turn.text(texts) for turn in turns if turn.stream == "low_level" and turn.has_text(texts)])


class Renderer:
    """A compiled recipe.

    With `supervision="text"` it gives only samples with a target. With `"action"` it gives only samples with
    `low_level` text, and that text as `task`.
    """

    def __init__(self, recipe: TrainingRecipe, supervision: Supervision = "any") -> None:
        if supervision not in get_args(Supervision):
            raise ValueError(unknown("supervision", supervision, get_args(Supervision)))
        self.recipe = TrainingRecipe.from_dict(asdict(recipe))  # A checked copy that the caller cannot change.
        self.supervision = supervision
        self.queries: list[Query] = []
        self.branches = [
            Branch(name, branch, self.queries, supervision)
            for name, branch in self.recipe.branches().items()
            if any(self._supervises(Turn(turn)) for turn in branch.messages or ())
        ]
        if not self.branches:
            wanted = "a turn with `target: true`" if supervision == "text" else "a low_level turn with text"
            raise RecipeError(
                f"No branch of the recipe has {wanted}, so it gives no {supervision} supervision. Add one."
            )
        self.left_out = [name for name in self.recipe.branches() if all(name != b.name for b in self.branches)]
        self._routed = [branch for branch in self.branches if branch.routed]
        self._unrouted = Lottery(b"", [branch for branch in self.branches if not branch.routed])
        self._triggers = sorted({b.slot for branch in self._routed for b in branch.triggers if b.slot is not None})
        self.dropouts = sorted({(b.salt, b.dropout) for branch in self.branches for b in branch.bindings if b.dropout})
        self.draws = (
            len(self.branches) > 1 or bool(self.dropouts) or any(q.resolver == "paraphrase" for q in self.queries)
        )
        """Whether the sample index matters."""
        self._openings: dict[bytes | None, Lottery] = {}

    def _supervises(self, turn: Turn) -> bool:
        if self.supervision == "action":
            return turn.stream == "low_level" and turn.has_text(dict.fromkeys(turn.placeholders, "text"))
        return self.supervision == "any" or turn.target

    def branch(self, name: str) -> Branch:
        for branch in self.branches:
            if branch.name == name:
                return branch
        raise ValueError(unknown("branch", name, [branch.name for branch in self.branches]))

    def opening(self, frame: Frame) -> Lottery:
        """The first draw: among the routed branches that apply, or else among all unrouted ones."""
        if lottery := self._openings.get(frame.state):
            return lottery
        lottery = self._unrouted
        for slot in self._triggers:
            if frame.find(slot) is not None:
                if routed := [branch for branch in self._routed if branch.applies(frame)]:
                    lottery = Lottery(b"vqa:", routed)
                break
        if frame.state and not any(branch.has_dropout for branch in self._routed):
            self._openings[frame.state] = lottery
        return lottery

    def redraw(self, frame: Frame) -> Lottery:
        """The second draw, for when the first one's winner does not apply."""
        return Lottery(b"redraw:", [branch for branch in self._unrouted.branches if branch.applies(frame)])

    def render(self, frame: Frame, only: Branch | None = None) -> Sample | None:
        """The sample of the chosen branch, or of `only`. `None` if it, or every branch, does not apply."""
        if only is not None:
            return self._sample(only, frame)
        sample = self._sample(self.opening(frame).draw(frame.index), frame)
        return sample or self._sample(self.redraw(frame).draw(frame.index), frame)

    def sample(self, frame: Frame, only: Branch | None = None) -> Sample | None:
        """`render`, with the task as the fallback. A frame without any language goes straight to it."""
        return (frame.annotated and self.render(frame, only)) or self.fallback(frame)

    def fallback(self, frame: Frame) -> Sample | None:
        if self.supervision == "text" or not (frame.task and frame.task.strip()):
            return None
        messages = [{"role": "user", "content": frame.task}]
        return {
            "messages": messages,
            "messages_rendered": messages,
            "message_streams": ["low_level"],
            "target_message_indices": [],
            "recipe_branch": FALLBACK,
        }

    def _sample(self, branch: Branch | None, frame: Frame) -> Sample | None:
        if branch is None or isinstance(fit := branch.fit(frame), str):
            return None
        sample = conversation(*fit)
        sample["messages"], sample["recipe_branch"] = sample["messages_rendered"], branch.name
        if self.supervision == "action":
            sample["task"] = action_text(fit[0], fit[1])
        return sample

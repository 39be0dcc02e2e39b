"""Inference prompts, from the recipe that trained the model."""

import json
from pathlib import Path
from typing import Any, Self

from lerobot.datasets.language import unknown
from lerobot.datasets.recipe import RecipeSource, load_recipe
from lerobot.datasets.recipe_renderer import Branch, Renderer, action_text
from lerobot.datasets.recipe_turns import Calls, Message, Texts, Turn, kept, split_values

_CHECKPOINT_FOLDERS = (".", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")


class Prompts:
    """The prompts of a recipe: an object, a dict, a path or a shipped name.

    Values are named after the recipe's bindings. Each is text, a row with `tool_calls`, or `None` if it is
    missing. One that only decides whether a turn is kept (`if_present`) may be left out.
    """

    def __init__(self, recipe: RecipeSource) -> None:
        self.recipe = load_recipe(recipe)
        self._renderer = Renderer(self.recipe)

    @classmethod
    def from_checkpoint(cls, folder: str | Path) -> Self:
        """The prompts of a checkpoint, or of the last checkpoint in a run's output folder."""
        for inner in _CHECKPOINT_FOLDERS:
            for name in ("train_config.json", "config.json"):
                file = Path(folder, inner, name)
                if file.is_file() and (recipe := json.loads(file.read_bytes()).get("recipe")):
                    return cls(recipe)
        raise FileNotFoundError(f"{folder} holds no recipe. Give a checkpoint folder of a run with --recipe.")

    def text_prompt(self, branch: str | None = None, /, **values: Any) -> list[Message]:
        """The conversation up to the branch's first target, for the model to continue."""
        chosen = self._branch(
            branch, "a target", [b for b in self._renderer.branches if any(t.target for t in b.turns)]
        )
        turns, texts, calls = self._fill(chosen, chosen.prompt, values)
        return [turn.message(texts, calls) for turn in turns]

    def action_prompt(self, branch: str | None = None, /, **values: Any) -> str:
        """The `task` for a policy that reads only `task`: the text of the branch's `low_level` turns."""
        chosen = self._action_branch(branch)
        turns, texts, _ = self._fill(chosen, [turn for turn in chosen.turns if turn.stream == "low_level"], values)
        return action_text(turns, texts)

    def action_messages(self, branch: str | None = None, /, **values: Any) -> list[Message]:
        """The whole conversation that came before the actions in training, targets included."""
        chosen = self._action_branch(branch)
        turns, texts, calls = self._fill(chosen, chosen.turns, values)
        return [turn.message(texts, calls) for turn in turns]

    def _action_branch(self, name: str | None) -> Branch:
        return self._branch(
            name,
            "a low_level turn",
            [b for b in self._renderer.branches if any(t.stream == "low_level" for t in b.turns)],
        )

    def _branch(self, name: str | None, needed: str, able: list[Branch]) -> Branch:
        named = able if name is None else [self._renderer.branch(name)]
        if len(named) != 1 or named[0] not in able:
            names = ", ".join(branch.name for branch in able) or "there is none"
            raise ValueError(f"Name one branch that has {needed}: {names}.")
        return named[0]

    def _fill(self, branch: Branch, turns: list[Turn], values: dict[str, Any]) -> tuple[list[Turn], Texts, Calls]:
        known = {"task", *self.recipe.referenced_binding_names()}
        for name in values.keys() - known:
            raise ValueError(unknown("binding", name, known))
        texts, calls = split_values(values)
        left = kept(turns, texts)
        for turn in left:
            forgotten = next((name for name in turn.placeholders if name not in values), None)
            if lacking := forgotten or turn.lacks(texts, calls):
                raise ValueError(f"The prompt of branch {branch.name!r} needs a value for {lacking!r}.")
        if turns and not left:
            needed = " or ".join(repr(turn.if_present) for turn in turns)
            raise ValueError(f"Every turn of branch {branch.name!r} is dropped. Pass a value for {needed}.")
        return left, texts, calls

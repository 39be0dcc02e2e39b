"""`lerobot-train --recipe`: stock's training function, with our config, datasets and loaders."""

import logging
import sys
from contextlib import closing
from types import ModuleType
from typing import Any

from lerobot.configs import parser
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets.recipe import RecipeError
from lerobot.datasets.recipe_renderer import FALLBACK, action_text

from ..checking import Report
from ..checking.branches import label
from ..seam import TrainScript
from ..terminal import printable
from .config import RecipeTrainConfig
from .data import RecipeData

logger = logging.getLogger(__name__)


def attach(module: ModuleType) -> None:
    """Replace the script's `train` by one that also takes a recipe."""
    script = TrainScript(module)

    def run(cfg: RecipeTrainConfig) -> None:
        if getattr(cfg, "recipe", None) is None:
            return script.run(cfg)
        if cfg.job.is_remote:
            raise RecipeError("A remote job's image lacks lerobot-recipes. Run with --recipe where it is installed.")
        with closing(RecipeData()) as data, script.data(data.datasets, data.loaders):
            script.run(cfg)
        if cfg.renderer.supervision == "action" and data.checked:
            logger.info(_expected_prompts(cfg, data.report))

    def train(cfg: Any = None) -> None:
        if isinstance(cfg, TrainPipelineConfig):
            return run(cfg)
        try:
            parser.wrap()(run)()
        except RecipeError as error:
            sys.exit(f"error: {printable(str(error))}")

    train.__wrapped__ = run  # type: ignore[attr-defined]
    script.replace_entry(train)


def _expected_prompts(cfg: RecipeTrainConfig, report: Report | None) -> str:
    """The prompts that were trained on. Without a report, those that may have been."""
    prompts = []
    for branch in cfg.renderer.branches:
        if report is None or report.branches[label(branch)].applies:
            placeholders = {binding.name: f"${{{binding.name}}}" for binding in branch.bindings}
            prompts.append(f"{action_text(branch.turns, placeholders)!r} (branch {branch.name!r})")
    if not prompts:
        return "No branch applied to any frame, so this policy still expects `task` to be the plain task."
    if report is None or (report.branches[FALLBACK].chosen and cfg.recipe_sampling != "balanced"):
        prompts.append("the plain task (frames where no branch applied)")
    return (
        f"This policy now expects `task` to be {' or '.join(prompts)}. "
        "lerobot_recipes.Prompts.from_checkpoint(folder).action_prompt(...) builds a branch's prompt."
    )

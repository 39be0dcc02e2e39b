"""Check a dataset's labels, and what a recipe will train on them."""

from pathlib import Path

from lerobot.datasets.recipe import RecipeSource, load_recipe
from lerobot.datasets.recipe_renderer import Renderer

from ..columns import read_language
from ..index import LanguageIndex, read_metadata
from ..policies import default_recipe, supervision_for
from ..source import locate
from .branches import BranchCheck
from .data import Audit
from .report import Report


def check(dataset: str | Path, recipe: RecipeSource | None = None, policy: str | None = None) -> Report:
    """Check a dataset folder or Hub id, and on every frame the recipe as the policy type would get it.

    Without a recipe, the policy's built-in one is checked if it has one. No video is read.
    """
    if recipe is None and policy is not None:
        recipe = default_recipe(policy)
    renderer = None if recipe is None else Renderer(load_recipe(recipe), supervision_for(policy) if policy else "any")
    root = locate(dataset)
    info, tasks = read_metadata(root)

    audit = Audit(Report(), info.features, info.fps, has_recipe=renderer is not None)
    audit.files(root)
    chunks = audit.watch(read_language(root, exact=True), coverage=True)
    index = LanguageIndex(renderer.queries if renderer else [], chunks, tasks, info.total_frames)
    if len(index) != info.total_frames:
        message = f"The data files hold {len(index):,} frames, and meta/info.json says {info.total_frames:,}."
        audit.report.note(True, "frames", message, "Download or copy the dataset again, in full.")
    if renderer and len(index):
        BranchCheck(audit, renderer, index).run()
    return audit.report

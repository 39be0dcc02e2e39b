"""`lerobot-recipe check` and `show`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..terminal import console

Dataset = Annotated[str, typer.Argument(help="A dataset folder or a Hub id.")]
_RECIPE = "A YAML path or the name of a shipped recipe."


def check(
    dataset: Dataset,
    recipe: Annotated[str | None, typer.Option(help=_RECIPE)] = None,
    policy: Annotated[str | None, typer.Option(help="Check what this policy type would get, such as smolvla.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check a dataset's labels, and what a recipe will train on them. Exits with 1 on errors."""
    from .. import check

    report = check(dataset, recipe, policy)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    raise typer.Exit(1 if report.errors else 0)


def show(
    dataset: Dataset,
    recipe: Annotated[str, typer.Option(help=_RECIPE)],
    episode: Annotated[int, typer.Option(help="The episode's index.")] = 0,
    frame: Annotated[int | None, typer.Option(help="Show this frame, and not one of each branch.")] = None,
    branch: Annotated[str | None, typer.Option(help="Render this branch, and not the drawn one.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a page for the whole episode.", dir_okay=False)] = None,
) -> None:
    """Print an episode's rendered conversations, or write a page to scrub through them."""
    from ..preview.episode import Episode
    from ..preview.page import write_page
    from ..preview.text import conversation

    shown = Episode(dataset, recipe, episode, branch)
    if html is not None:
        write_page(shown, html, frame or 0)
        console().print(f"Wrote {html}", soft_wrap=True)
        return
    for number, name in shown.examples() if frame is None else [(frame, branch)]:
        title = f"episode {episode}, frame {number} ({number / shown.info.fps:.2f} s)"
        console().print(conversation(title, shown.sample(number, name)), soft_wrap=True)

"""The `lerobot-recipe` command. Commands import LeRobot inside their bodies, so that `--help` is quick."""

import sys

import typer

from ..terminal import printable
from . import demo, inspect, labels

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _group() -> None:
    """Label, check and preview LeRobot datasets for training from recipes."""


app.command("import")(labels.import_)
app.command()(labels.export)
app.command()(labels.migrate)
app.command()(labels.remove)
app.command()(demo.demo)
app.command()(inspect.check)
app.command()(inspect.show)


def main() -> None:
    """Run the command. Bad input is a `ValueError` or an `OSError`, and is shown without a traceback."""
    try:
        app()
    except (ValueError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)

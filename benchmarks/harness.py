"""Measure in fresh processes, and print the results as Markdown."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any


def isolated(function: Callable[..., Any], *arguments: Any, stock: bool = False) -> Any:
    """Call a module-level function in a new process with an empty Arrow cache, with the overlay off if `stock`.

    The arguments and the result travel as JSON.
    """
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "HF_DATASETS_CACHE": cache, "LEROBOT_RECIPES_DISABLE": "1" if stock else ""}
        request = json.dumps([function.__module__, function.__name__, arguments], default=str)
        done = subprocess.run([sys.executable, "-m", __name__, request], env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return json.loads(done.stdout.splitlines()[-1])


def peak_mb() -> float:
    """This process's peak resident memory so far."""
    # On Linux, `ru_maxrss` starts at the parent's peak.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    module, name, given = json.loads(sys.argv[1])
    print(json.dumps(getattr(import_module(module), name)(*given)))

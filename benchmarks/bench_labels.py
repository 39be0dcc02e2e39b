"""Import a whole workload's labels, beside the writer of LeRobot's annotation pipeline.

Each side starts from JSON Lines on disk, in its own layout, and is timed after its imports.
"""

import json
import shutil
import tempfile
import time
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from lerobot.annotations.steerable_pipeline.reader import iter_episodes
from lerobot.annotations.steerable_pipeline.staging import EpisodeStaging
from lerobot.annotations.steerable_pipeline.writer import LanguageColumnsWriter, speech_atom

from .harness import isolated, peak_mb, table
from .workload import CAMERAS, FPS, LONG, USUAL

WORKLOADS = {"usual": USUAL, "long": LONG, "usual x10": replace(USUAL, episodes=10 * USUAL.episodes)}
TRIES = 3


def prepare(name: str, folder: str) -> int:
    """Write a plain dataset, one with other labels in place, and the labels for both writers."""
    from lerobot_recipes.labels import export_labels, remove_labels

    base = Path(folder)
    labelled = WORKLOADS[name].write(base / "labelled")
    info = json.loads((labelled / "meta/info.json").read_text())
    info["features"] |= {camera: {"dtype": "video", "shape": [64, 64, 3]} for camera in CAMERAS}
    (labelled / "meta/info.json").write_text(json.dumps(info))
    remove_labels(labelled, columns=True, output=base / "plain")
    count = export_labels(labelled, base / "old.jsonl").rows
    with (base / "old.jsonl").open() as old, (base / "new.jsonl").open("w") as new:
        for episode, group in groupby(map(json.loads, old), lambda label: label["episode"]):
            staged = []
            for label in group:
                label["say" if "say" in label else "content"] += " now"
                print(json.dumps(label), file=new)
                t = float(np.float32(label["start_frame"] / FPS))
                fields = {key: label.get(key) for key in ("role", "content", "style", "camera")}
                staged.append(speech_atom(t, label["say"]) if "say" in label else fields | {"timestamp": t})
            EpisodeStaging(base / "staged", episode).write("plan", staged)
    return count


def write(folder: str, start: str, tries: int, stock: bool) -> tuple[float, float, float]:
    """The best try's seconds and CPU seconds, and the rise in peak memory."""
    if not stock:
        from lerobot_recipes import write_labels

    base = Path(folder)
    root, idle, times = base / f"written-{stock}", peak_mb(), []
    for _ in range(tries):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(base / start, root)
        wall, cpu = time.perf_counter(), time.process_time()
        if stock:
            LanguageColumnsWriter().write_all(list(iter_episodes(root)), base / "staged", root)
        else:
            write_labels(root, base / "new.jsonl")
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return *min(times), peak_mb() - idle


def agree(folder: str) -> bool:
    from lerobot_recipes.labels import export_labels

    exports = [Path(folder, f"{stock}.jsonl") for stock in (True, False)]
    for path in exports:
        export_labels(Path(folder, f"written-{path.stem}"), path)
    return sorted(exports[0].read_text().splitlines()) == sorted(exports[1].read_text().splitlines())


def main() -> None:
    rows = []
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            count = isolated(prepare, name, folder)
            for start in ("plain", "labelled") if name == "usual" else ("plain",):
                tries = TRIES if name == "usual" else 1
                stock, ours = (isolated(write, folder, start, tries, stock, stock=stock) for stock in (True, False))
                figures = [f"{wall:.2f} s ({cpu:.2f} s CPU), +{mb:,.0f} MB" for wall, cpu, mb in (stock, ours)]
                rows.append([name, f"{count:,}", start, *figures, f"{stock[0] / ours[0]:.1f}x"])
            if not isolated(agree, folder):
                raise RuntimeError(f"The two writers stored different labels for {name}.")
    table("Importing labels", ["Workload", "Labels", "Dataset", "Stock", "Ours", "Speed-up"], rows)

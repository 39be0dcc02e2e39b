"""Proof that recipes teach: `python -m benchmarks.learning [policy] [planner]`. It runs on one CPU core.

A robot sorts cubes into four bowls by a rule that the task does not state. Only the wrist camera shows the held
cube. The policy gets the top camera and the gripper's place, so nothing but the subtask tells it the right action,
which is the way from the gripper to the bowl. The planner gets the wrist camera, and must learn the rule.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from datasets import disable_progress_bars
from transformers import AutoModelForImageTextToText

from examples.plan_and_act import Planner, Policy
from examples.train_planner import load_processor
from lerobot_recipes import RecipeDataset, write_labels
from lerobot_recipes.demo.episodes import TOP, WRIST, create
from lerobot_recipes.demo.scene import Scene

from .harness import table

VLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
TASK = "sort the cubes"
BOWLS = {"white": (6.0, 6.0), "purple": (34.0, 6.0), "pink": (6.0, 24.0), "grey": (34.0, 24.0)}
RULE = {"red": "grey", "green": "white", "blue": "pink", "yellow": "purple"}
SUBTASKS = {cube: f"carry the cube to the {bowl} bowl" for cube, bowl in RULE.items()}
SIZE, PLANNER_IMAGE = (96, 128), 128
TRAIN_FRAMES, HELD_OUT_FRAMES = 512, 64
POLICY_STEPS, PLANNER_STEPS = 300, 80


def record(root: Path, frames: int, seed: int) -> None:
    """Each frame has a new place for the gripper, and a cube whose colour is independent of it."""
    draw = random.Random(seed)
    cubes = draw.sample(sorted(RULE) * (frames // len(RULE)), frames)
    dataset, labels = create(root, SIZE, ["x", "y"]), []
    for index, cube in enumerate(cubes):
        scene = Scene(BOWLS, {}, (draw.uniform(10, 30), draw.uniform(7, 19)), height=draw.random(), opening=0)
        state = np.array(scene.gripper, np.float32)
        action = np.array(BOWLS[RULE[cube]], np.float32) - state
        images = {TOP: scene.top(SIZE), WRIST: replace(scene, held=cube).wrist(SIZE)}
        dataset.add_frame({**images, "observation.state": state, "action": action, "task": TASK})
        episode, frame = divmod(index, 64)
        labels.append({"episode": episode, "start_frame": frame, "content": SUBTASKS[cube]})
        if frame == 63:
            dataset.save_episode()
    dataset.finalize()
    write_labels(root, labels)


def run(*arguments: object) -> str:
    """Run Python on one thread, and say how long it took."""
    start = time.perf_counter()
    env = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return f"{time.perf_counter() - start:.0f} s"


def samples(work: Path, supervision: str) -> list[dict]:
    return RecipeDataset("local/demo", root=work / "held_out", recipe="subtask", supervision=supervision)[:]


def policy(work: Path) -> None:
    held_out = samples(work, "action")
    inputs = {TOP: {"type": "VISUAL", "shape": [3, *SIZE]}, "observation.state": {"type": "STATE", "shape": [2]}}
    settings = {
        "dataset.repo_id": "local/demo",
        "dataset.root": work / "train",
        "policy.type": "smolvla",
        "policy.vlm_model_name": VLM,
        "policy.input_features": json.dumps(inputs),
        "policy.num_vlm_layers": 2,
        "policy.resize_imgs_with_padding": "[64,64]",
        "policy.chunk_size": 1,
        "policy.n_action_steps": 1,
        "policy.optimizer_lr": 1e-3,
        "policy.device": "cpu",
        "policy.push_to_hub": "false",
        "trackio.enable": "false",
        "steps": POLICY_STEPS,
        "batch_size": 8,
        "num_workers": 0,
    }

    def error(folder: str, prompts: list[str]) -> str:
        model = Policy(folder)
        torch.manual_seed(0)
        actions = [
            model.act({key: s[key] for key in inputs}, text)[0] for s, text in zip(held_out, prompts, strict=True)
        ]
        return f"{fmean(math.dist(action, s['action']) for action, s in zip(actions, held_out, strict=True)):.2f}"

    rows = []
    for name, recipe in (("Without a recipe", []), ("`--recipe=subtask`", ["--recipe=subtask"])):
        output = work / f"policy_{len(recipe)}"
        flags = [f"--{key}={value}" for key, value in {**settings, "output_dir": output}.items()]
        took = run("-m", "lerobot.scripts.lerobot_train", *flags, *recipe)
        folder = str(output / "checkpoints/last/pretrained_model")
        # Each gets the prompt that it was trained on. As a control, each also gets the other's.
        tasks, subtasks = [TASK] * len(held_out), [sample["task"] for sample in held_out]
        own, other = (subtasks, tasks) if recipe else (tasks, subtasks)
        rows.append([name, error(folder, own), error(folder, other), took])
    header = ["SmolVLA", "Held-out action error, cm", "With the other run's prompts", "Training"]
    table(f"Policy, {POLICY_STEPS} steps", header, rows)


def planner(work: Path) -> None:
    held_out = samples(work, "text")
    trained, untrained = work / "planner", work / "untrained"
    example = Path(__file__).parents[1] / "examples/train_planner.py"
    options = [f"--cameras={WRIST}", f"--image-size={PLANNER_IMAGE}", f"--steps={PLANNER_STEPS}", "--batch-size=4"]
    took = run(example, work / "train", "--recipe=subtask", f"--output={trained}", *options)

    # The released weights, saved with the same recipe, cameras and image size.
    model = AutoModelForImageTextToText.from_pretrained(VLM)
    model.config.update({key: json.loads((trained / "config.json").read_text())[key] for key in ("recipe", "cameras")})
    model.save_pretrained(untrained)
    load_processor(VLM, PLANNER_IMAGE).save_pretrained(untrained)

    rows = []
    for name, folder, training in (("Untrained", untrained, ""), ("Trained", trained, took)):
        asked = Planner(str(folder))
        written = [asked.ask("high_level_subtask", sample, task=TASK) for sample in held_out]
        chosen = [likeliest(asked, sample) for sample in held_out]
        truths = [sample["messages"][-1]["content"] for sample in held_out]
        scores = [f"{np.equal(answers, truths).sum()} of {len(truths)}" for answers in (written, chosen)]
        rows.append([name, *scores, training])
    header = ["SmolVLM2-256M", "Writes the held-out subtask exactly", "Ranks it first of the four", "Training"]
    table(f"Planner, {PLANNER_STEPS} steps", header, rows)


@torch.no_grad()
def likeliest(asked: Planner, sample: dict) -> str:
    """The subtask with the highest likelihood, a measure that does not punish an untrained model for its wording."""
    options = list(SUBTASKS.values())
    batch = asked.collator(
        [{**sample, "messages": [sample["messages"][0], {"role": "assistant", "content": text}]} for text in options]
    ).to(asked.model.device)
    labels = batch.pop("labels")
    losses = torch.nn.functional.cross_entropy(asked.model(**batch).logits[:, :-1].mT, labels[:, 1:], reduction="none")
    return options[losses.sum(1).argmin()]


if __name__ == "__main__":
    torch.set_num_threads(1)
    disable_progress_bars()
    parts = [{"policy": policy, "planner": planner}[name] for name in sys.argv[1:] or ["policy", "planner"]]
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder, "train"), TRAIN_FRAMES, seed=0)
        record(Path(folder, "held_out"), HELD_OUT_FRAMES, seed=1)
        for part in parts:
            part(Path(folder))

"""Act out pick-and-place episodes. Every label is read off the scene, so it is true of the pictures."""

import copy
import math
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lerobot.datasets import LeRobotDataset

from ..labels import write_labels
from .scene import CUBES, Point, Scene

TOP, WRIST = "observation.images.top", "observation.images.wrist"
FPS = 10

_HOME: Point = (18.0, 15.0)
_SPEED = 2.2  # Centimetres a frame.
_QUESTION_EVERY = 7
_IN_BOWL = [(-1.5, -1.2), (1.5, -1.2), (0.0, 1.6)]


class Episode:
    """The robot puts three cubes in a bowl. On the way, the user asks for the last to go in the other bowl."""

    def __init__(self, seed: int) -> None:
        self._random = draw = random.Random(seed)
        bowl, other = draw.sample(["white", "purple"], 2)
        self._order = draw.sample(sorted(CUBES), 3)
        bowls = zip(draw.sample([bowl, other], 2), [(10, 7), (30, 7)], strict=True)
        cubes = zip(self._order, draw.sample([(4, 15), (10, 18), (20, 8), (25, 14), (35, 16)], 3), strict=True)
        self._scene = Scene(self._scatter(bowls), self._scatter(cubes), _HOME)
        self._placed: dict[str, str] = {}

        self.task = f"put the cubes in the {bowl} bowl"
        self.scenes: list[Scene] = []
        self.labels: list[dict[str, Any]] = []

        for cube in self._order:
            goal = other if cube == self._order[-1] else bowl
            self._begin(f"pick up the {cube} cube")
            if goal == other:
                self._label("interjection", f"Wait, the {cube} one goes in the {other} bowl.", role="user")
                self.labels.append(
                    {"start_frame": len(self.scenes), "say": f"Okay, I'll put the {cube} cube in the {other} bowl."}
                )
            self._pick(cube)
            self._begin(f"put the {cube} cube in the {goal} bowl")
            self._place(cube, goal)
        self._begin("return to the home position")
        self._move(_HOME)

    def _scatter(self, places: Iterable[tuple[str, Point]]) -> dict[str, Point]:
        return {name: (x + self._random.uniform(-1, 1), y + self._random.uniform(-1, 1)) for name, (x, y) in places}

    def _begin(self, subtask: str) -> None:
        self._label("subtask", subtask)
        done = [f"I put the {cube} cube in the {bowl} bowl." for cube, bowl in self._placed.items()]
        if self._scene.held:
            done.append(f"I picked up the {self._scene.held} cube.")
        self._label("memory", " ".join(done) or "I started with three cubes on the table.")

    def _pick(self, cube: str) -> None:
        self._move(self._scene.cubes[cube])
        self._ease("height", 0)
        self._ease("opening", 0)
        self._scene.held = cube
        del self._scene.cubes[cube]
        self._ease("height", 1)

    def _place(self, cube: str, bowl: str) -> None:
        (x, y), (dx, dy) = self._scene.bowls[bowl], _IN_BOWL[list(self._placed.values()).count(bowl)]
        self._move((x + dx, y + dy))
        self._ease("height", 0)
        self._scene.held, self._scene.cubes[cube], self._placed[cube] = None, self._scene.gripper, bowl
        self._ease("opening", 1)
        self._ease("height", 1)

    def _move(self, goal: Point) -> None:
        start = self._scene.gripper
        for share in _smooth(max(math.ceil(math.dist(start, goal) / _SPEED), 3)):
            self._scene.gripper = (start[0] + (goal[0] - start[0]) * share, start[1] + (goal[1] - start[1]) * share)
            self._shoot()

    def _ease(self, name: str, goal: float) -> None:
        start = getattr(self._scene, name)
        for share in _smooth(3):
            setattr(self._scene, name, start + (goal - start) * share)
            self._shoot()

    def _shoot(self) -> None:
        turn, phase = divmod(len(self.scenes), _QUESTION_EVERY)
        if turn and not phase:
            camera, ask = (TOP, self._about_the_table) if turn % 2 else (WRIST, self._about_the_gripper)
            for role, text in zip(("user", "assistant"), ask(), strict=True):
                self._label("vqa", text, role=role, camera=camera)
        self.scenes.append(copy.deepcopy(self._scene))

    def _about_the_table(self) -> tuple[str, str]:
        if self._random.random() < 0.6:
            cube = self._random.choice(self._order)
            return f"Where is the {cube} cube?", f"It is {self._where(cube)}."
        bowl = self._random.choice(sorted(self._scene.bowls))
        count = list(self._placed.values()).count(bowl)
        return f"How many cubes lie in the {bowl} bowl?", ["None.", "One.", "Two."][count]

    def _about_the_gripper(self) -> tuple[str, str]:
        held = self._scene.held
        return "What is the gripper holding?", f"The {held} cube." if held else "Nothing."

    def _where(self, cube: str) -> str:
        if cube in self._placed:
            return f"in the {self._placed[cube]} bowl"
        return "in the gripper" if cube == self._scene.held else "on the table"

    def _label(self, style: str, content: str, **columns: str) -> None:
        """Label the frame that is shot next."""
        self.labels.append({"start_frame": len(self.scenes), "style": style, "content": content, **columns})


def _smooth(steps: int) -> list[float]:
    return [(1 - math.cos(math.pi * step / steps)) / 2 for step in range(1, steps + 1)]


def create(root: Path, size: tuple[int, int], joints: list[str]) -> LeRobotDataset:
    """An empty dataset with both cameras, whose state and action have the values `joints`."""
    image = {"dtype": "image", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    vector = {"dtype": "float32", "shape": (len(joints),), "names": joints}
    features = {TOP: image, WRIST: dict(image), "observation.state": vector, "action": dict(vector)}
    return LeRobotDataset.create(
        "local/demo", FPS, features=features, root=root, use_videos=False, video_backend="pyav"
    )


def generate(root: Path, episodes: int, size: tuple[int, int] = (192, 256)) -> int:
    """Record and label a dataset in the new folder `root`, and give its number of frames."""
    dataset, labels = create(root, size, ["x", "y", "height", "opening"]), []
    for index in range(episodes):
        episode = Episode(seed=index)
        states = np.array([[*scene.gripper, scene.height, scene.opening] for scene in episode.scenes], np.float32)
        for scene, state, action in zip(episode.scenes, states, [*states[1:], states[-1]], strict=True):
            images = {TOP: scene.top(size), WRIST: scene.wrist(size)}
            dataset.add_frame({**images, "observation.state": state, "action": action, "task": episode.task})
        dataset.save_episode()
        labels += [{"episode": index, **label} for label in episode.labels]
    dataset.finalize()
    write_labels(root, labels)
    return dataset.meta.total_frames

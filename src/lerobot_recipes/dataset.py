"""`RecipeDataset`, and the collate function for its samples."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate

from lerobot.datasets.language_render import as_rows
from lerobot.datasets.recipe import RecipeSource, load_recipe
from lerobot.datasets.recipe_renderer import Frame, FromRows, Renderer, Sample, Supervision, chance
from lerobot.utils.constants import HF_LEROBOT_HOME, LANGUAGE_COLUMNS, LANGUAGE_EVENTS, LANGUAGE_PERSISTENT

from .columns import Chunk, from_table, read_language
from .coverage import Coverage
from .index import LanguageIndex, task_names
from .seam import EPISODE_LANGUAGE, FrameDataset, FrameReader, FrameStream
from .source import recover

RETRIES = 32
_LISTS = {"messages", "messages_rendered", "message_streams", "target_message_indices", *LANGUAGE_COLUMNS}
Margins = tuple[int, int]
"""How many frames are dropped at the start of each episode, and at its end."""


class Draw(int):
    """An index into a `RecipeDataset` that carries the sampler's plan for it.

    That travels with the index, so persistent workers and prefetching cannot get it wrong.
    """

    plan: tuple[int, int | None, Margins]
    """Its pass, its branch if the sampler chose one, and the margins that a retry keeps to."""


class RecipeDataset(FrameDataset):
    """A `LeRobotDataset` whose samples are rendered with a recipe. Other arguments are `LeRobotDataset`'s.

    Args:
        recipe: A `TrainingRecipe`, a dict, a YAML path or the name of a shipped recipe.
        supervision: `"text"` keeps only the frames that can give a text target, for a planner. `"action"` uses
            only `low_level` turns and puts their text in `task`, for a policy that reads nothing else.
        training: `False` is for evaluation: no dropout, and every pass renders like pass 0.
    """

    def __init__(
        self,
        repo_id: str,
        recipe: RecipeSource,
        *,
        supervision: Supervision = "any",
        training: bool = True,
        **kwargs: Any,
    ) -> None:
        renderer = Renderer(load_recipe(recipe), supervision)
        recover(Path(kwargs.get("root") or HF_LEROBOT_HOME / repo_id))
        super().__init__(repo_id, **kwargs)
        self._prepare(renderer, training, language_of(self))

    @classmethod
    def over(cls, frames: FrameDataset, renderer: Renderer, training: bool, chunks: Iterable[Chunk] | None) -> Self:
        """Render a dataset that is already open, from `language_of(frames)`."""
        dataset = cls.__new__(cls)
        dataset.__dict__ = dict(frames.__dict__)
        dataset._prepare(renderer, training, chunks)
        return dataset

    def _prepare(self, renderer: Renderer, training: bool, chunks: Iterable[Chunk] | None) -> None:
        self.renderer, self.training = renderer, training
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._spares: dict[Margins, np.ndarray] = {}
        self.language: LanguageIndex | None = None
        self.positions: np.ndarray | None = None
        """The frame that each index stands for, where `supervision` leaves some out."""
        if chunks is not None:
            self.language = LanguageIndex(renderer.queries, chunks, task_names(self.meta.tasks), self.meta.total_frames)
            if len(self.language) != len(self.hf_dataset):
                raise ValueError(f"The files in {self.root} changed while they were read. Open the dataset again.")
        if renderer.supervision == "text":
            self.positions = np.flatnonzero(self.coverage(training=False).sound().where(*renderer.branches))
            if not len(self.positions):
                raise ValueError(f"No frame of {self.repo_id} gives a text target. `lerobot-recipe check` says why.")

    def coverage(self, epoch: int = 0, *, training: bool = True) -> Coverage:
        """Where the branches apply on one pass."""
        if self.language is None:
            raise ValueError(
                f"Balanced sampling and supervision='text' need LeRobot's parquet format, "
                f"and {self.repo_id} is stored as {self.meta.storage_format!r}. Sample by frame instead."
            )
        training = training and self.training
        return Coverage(self.renderer, self.language, epoch if training else 0, training)

    def within(self, first: int, last: int) -> np.ndarray:
        """For each frame, whether it is none of the `first` and `last` of its episode."""
        keep = np.ones(self.num_frames, bool)
        if first or last:
            table, relative = self.meta.episodes.with_format("numpy"), self.absolute_to_relative_idx
            starts, stops = (np.asarray(table[key][:]) for key in ("dataset_from_index", "dataset_to_index"))
            for start, length in zip(starts.tolist(), (stops - starts).tolist(), strict=True):
                if (at := start if relative is None else relative.get(start)) is not None:
                    keep[at : at + min(first, length)] = keep[at + max(length - last, 0) : at + length] = False
        return keep

    def set_epoch(self, epoch: int) -> None:
        """Set the pass for plain indices, in running workers too. `RecipeSampler` makes this unnecessary."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return self.num_frames if self.positions is None else len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(*index.indices(len(self))))
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        size, plain = len(self), (int(self._epoch), None, (0, 0))
        positions = [int(index) for index in indices]
        if positions and not -size <= min(positions) <= max(positions) < size:
            raise IndexError(f"Index {max(positions, key=abs)} is out of range for {size} samples.")
        positions = [position % size for position in positions]
        if self.positions is not None:
            positions = self.positions[positions].tolist()

        samples = []
        for index, position, item in zip(indices, positions, super().__getitems__(positions), strict=True):
            epoch, branch, margins = index.plan if isinstance(index, Draw) else plain
            samples.append(self._render(item, position, epoch, branch) or self._retry(position, epoch, margins))
        return samples

    def _render(self, item: Sample, position: int, epoch: int, branch: int | None = None) -> Sample | None:
        epoch = epoch if self.training else 0
        frame = (
            self._raw_frame(item, epoch)
            if self.language is None
            else self.language.frame(position, epoch, self.training)
        )
        sample = self.renderer.sample(frame, None if branch is None else self.renderer.branches[branch])
        if sample is None:
            return None
        item.update(sample)
        return item

    def _raw_frame(self, item: Sample, epoch: int) -> Frame:
        persistent, events = as_rows(item.pop(LANGUAGE_PERSISTENT, None)), as_rows(item.pop(LANGUAGE_EVENTS, None))
        found = FromRows(self.renderer.queries, persistent, events, float(item["timestamp"]))
        index = int(item["index"]) + epoch * self.meta.total_frames
        place = int(item["episode_index"]), int(item["frame_index"])
        return Frame(found.find, item.get("task"), index, self.training, bool(persistent or events), *place)

    def _usable(self) -> np.ndarray | bool:
        """For each frame, whether it is worth trying in place of one that gives no sample."""
        if self.language is None:
            return True
        coverage = self.coverage(training=False)
        usable = coverage.where(*self.renderer.branches)
        for group in coverage.groups:
            usable[group.positions] |= self.renderer.fallback(group.frame) is not None
        return usable

    def _retry(self, position: int, epoch: int, margins: Margins) -> Sample:
        if margins not in self._spares:
            self._spares[margins] = np.flatnonzero(self.within(*margins) & self._usable())
        spares = self._spares[margins]
        for attempt in range(RETRIES if len(spares) else 0):
            salt = b"retry:%d:%d:" % (epoch * self.training, attempt)
            other = int(spares[int(chance(salt, position) * len(spares))])
            if sample := self._render(super().__getitems__([other])[0], other, epoch):
                return sample
        raise _no_samples(self.repo_id)


def language_of(frames: FrameDataset) -> Iterator[Chunk] | None:
    """The language of an open dataset, or `None` if its format gives only raw rows."""
    return read_language(frames.root, frames.reader.episodes) if isinstance(frames.reader, FrameReader) else None


def _no_samples(repo_id: str) -> ValueError:
    return ValueError(
        f"The frames of {repo_id} give no samples: no branch of the recipe applies and there is no task to fall "
        "back on. `lerobot-recipe check` says why."
    )


class RecipeStream(FrameStream):
    """A `StreamingLeRobotDataset` whose samples are rendered with a recipe."""

    def __init__(self, *args: Any, renderer: Renderer, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.renderer, self._tasks = renderer, task_names(self.meta.tasks)

    def read_language(self, table: pa.Table) -> LanguageIndex:
        return LanguageIndex(self.renderer.queries, [from_table(table)], self._tasks, self.meta.total_frames)

    def __iter__(self) -> Iterator[Sample]:
        misses = 0
        for item in super().__iter__():
            language, position = item.pop(EPISODE_LANGUAGE)
            if sample := self.renderer.sample(language.frame(position, self.state_dict()["epoch"])):
                misses = 0
                yield item | sample
            elif (misses := misses + 1) >= self.meta.total_frames:
                raise _no_samples(self.repo_id)


def collate(samples: Iterable[Sample | None]) -> Sample | None:
    """Batch rendered samples. Conversations stay lists, one for each sample, and `None` is left out."""
    left = [sample for sample in samples if sample is not None]
    if not left:
        return None
    columns = {key: [sample[key] for sample in left] for key in left[0]}
    return {key: values if key in _LISTS else default_collate(values) for key, values in columns.items()}

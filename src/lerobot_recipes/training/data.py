"""The datasets and loaders of a run with a recipe."""

import logging
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from lerobot.datasets.recipe import RecipeError
from lerobot.datasets.recipe_renderer import Sample
from lerobot.distributed import is_main_process
from lerobot.utils.constants import HF_LEROBOT_HOME

from ..checking import Audit, BranchCheck, Report
from ..columns import from_table, read_language
from ..dataset import RecipeDataset, RecipeStream, collate, language_of
from ..index import LanguageIndex, task_names
from ..sampler import RecipeSampler
from ..seam import FrameDataset, dataset_classes
from ..source import recover
from .config import RecipeTrainConfig

PEEKED_EPISODES = 4
_LOADER_SETTINGS = (
    "batch_size", "num_workers", "generator", "pin_memory", "drop_last",
    "prefetch_factor", "persistent_workers", "multiprocessing_context",
)  # fmt: skip

logger = logging.getLogger(__name__)


class RecipeData:
    """Wraps stock's two builders for one run."""

    def __init__(self) -> None:
        self._verifier: _Verifier | None = None
        self.checked = False
        """Whether this is the main rank, which checks the labels."""
        self.report: Report | None = None
        """What the main rank found on the training set, if it could read all of it."""

    def close(self) -> None:
        if self._verifier:
            self._verifier.stop()

    def datasets(self, stock: Callable[..., Any], cfg: RecipeTrainConfig) -> tuple[Any, RecipeDataset | None]:
        recover(Path(cfg.dataset.root or HF_LEROBOT_HOME / cfg.dataset.repo_id))
        with dataset_classes(FrameDataset, partial(RecipeStream, renderer=cfg.renderer)):
            train, held_out = stock(cfg)
        return self._open(cfg, train, True), None if held_out is None else self._open(cfg, held_out, False)

    def _open(self, cfg: RecipeTrainConfig, frames: Any, training: bool) -> Any:
        """Render the frames. The main rank checks them in the same reading."""
        renderer, meta, streamed = cfg.renderer, frames.meta, isinstance(frames, RecipeStream)
        if not is_main_process():
            return frames if streamed else RecipeDataset.over(frames, renderer, training, language_of(frames))

        self.checked = True
        audit = Audit(Report(), meta.features, meta.fps, has_recipe=True)
        index: LanguageIndex | None
        if streamed:
            dataset, what = frames, f"a sample of the {frames.num_episodes:,} streamed episodes"
            peeked = audit.watch(map(from_table, frames.peek(PEEKED_EPISODES)))
            index = LanguageIndex(renderer.queries, peeked, task_names(meta.tasks), meta.total_frames)
        else:
            chunks = language_of(frames)
            dataset = RecipeDataset.over(frames, renderer, training, chunks and audit.watch(chunks))
            index, what = dataset.language, "the training set" if training else "the held-out set"
        if index is None:
            logger.warning(f"The labels of a {meta.storage_format!r} dataset are not checked before training.")
            logger.info(f"Branches left out: {renderer.left_out or 'none'}")
            return dataset

        BranchCheck(audit, renderer, index).run(balanced=cfg.recipe_sampling == "balanced")
        if audit.report.errors:
            raise RecipeError(f"The recipe cannot train on {what}: {audit.report}")
        if training:
            logger.info(f"The recipe on {what}: {audit.report}")
            self.report = None if streamed else audit.report
            if index.skimmed:
                self._verifier = _Verifier(dataset)
        return dataset

    def loaders(
        self, stock: Callable[..., Any], cfg: RecipeTrainConfig, dataset: Any, held_out: Any, step: int, ranks: Any
    ) -> tuple[DataLoader, DataLoader | None]:
        train, evaluation = stock(cfg, dataset, held_out, step, ranks)
        if isinstance(dataset, RecipeDataset):
            sampler = _GuardedSampler(
                dataset,
                balanced=cfg.recipe_sampling == "balanced",
                seed=train.sampler.seed,
                drop_n_first_frames=getattr(cfg.policy, "drop_n_first_frames", 0),
                drop_n_last_frames=getattr(cfg.policy, "drop_n_last_frames", 0),
                multiple_of=cfg.batch_size * ranks.dp_world_size if ranks.dp_world_size > 1 else 1,
            )
            sampler.load_state_dict(train.sampler.state_dict())
            sampler.verifier = self._verifier
            train = DataLoader(dataset, sampler=sampler, **{name: getattr(train, name) for name in _LOADER_SETTINGS})
        for loader in (train, evaluation):
            if loader is not None:
                loader.collate_fn = partial(policy_batch, cfg.renderer.supervision == "action", cfg.rename_map)
        return train, evaluation


def policy_batch(task_only: bool, rename_map: dict[str, str], samples: list[Sample]) -> Sample | None:
    """Collate for a policy: without conversations if it reads only `task`, and with its own camera names."""
    for sample in samples:
        messages = sample.pop("messages")
        if task_only:
            del sample["messages_rendered"], sample["message_streams"], sample["target_message_indices"]
        for message in messages if rename_map else ():
            for block in message["content"] if isinstance(message.get("content"), list) else ():
                if block.get("feature") in rename_map:
                    block["feature"] = rename_map[block["feature"]]
    return collate(samples)


class _Verifier(threading.Thread):
    """While training runs, compares in full the persistent lists that parquet's metadata vouched for."""

    def __init__(self, dataset: RecipeDataset) -> None:
        super().__init__(name="verify-language")
        self._dataset, self._stopping = dataset, False
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            for chunk in read_language(self._dataset.root, self._dataset.episodes, exact=True):
                if self._stopping:
                    return
                if len(chunk.list_changes()):
                    raise RecipeError(
                        f"Persistent lists differ inside an episode of {self._dataset.repo_id}, so samples may be "
                        "wrong. Run `lerobot-recipe check` on it for the frames and the remedy."
                    )
        except Exception as error:
            self.error = error

    def stop(self) -> None:
        self._stopping = True
        self.join()


class _GuardedSampler(RecipeSampler):
    """Raises in the training loop what the verifier found."""

    verifier: _Verifier | None = None

    def _draws(self, epoch: int, start: int) -> Iterator[int]:
        for draw in super()._draws(epoch, start):
            if self.verifier and self.verifier.error:
                raise self.verifier.error
            yield draw

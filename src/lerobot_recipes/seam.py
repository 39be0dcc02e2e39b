"""Every private name and patch point that this package relies on. `tests/test_seam.py` pins them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import datasets
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import torch
from datasets.builder import Key
from datasets.packaged_modules.parquet.parquet import Parquet

from lerobot.datasets import LeRobotDataset, StreamingLeRobotDataset, factory
from lerobot.datasets.dataset_reader import DatasetReader
from lerobot.datasets.feature_utils import get_hf_features_from_features
from lerobot.datasets.io_utils import hf_transform_to_torch
from lerobot.streaming.episode_parquet import EpisodeParquetReader
from lerobot.utils.constants import LANGUAGE_COLUMNS
from lerobot.utils.utils import SuppressProgressBars

from .source import data_files

EPISODE_LANGUAGE = "episode_language"
BATCH_BYTES = 2**21


def _without_language(features: datasets.Features) -> datasets.Features:
    return datasets.Features({key: feature for key, feature in features.items() if key not in LANGUAGE_COLUMNS})


def _to_torch(columns: dict[str, list[Any]]) -> dict[str, Any]:
    """Stock's transform, with one call for a whole column of scalars. That pays for the rendering."""
    scalars = {key: values for key, values in columns.items() if type(values[0]) in (int, float, bool)}
    rest = hf_transform_to_torch({key: values for key, values in columns.items() if key not in scalars})
    return {key: rest[key] if key in rest else list(torch.tensor(scalars[key]).unbind()) for key in columns}


class FrameTables(Parquet):
    """The parquet builder of `datasets`, reading many row groups at a time. That pays for reading the language."""

    def _generate_tables(self, files: list[str], **_: Any) -> Iterator[tuple[Key, pa.Table]]:
        columns, subset = self.config.columns, self.config.filters
        for shard, path in enumerate(files):
            groups = next(pyarrow.dataset.dataset(path).get_fragments()).subset(subset) if subset is not None else None
            with pq.ParquetFile(path, pre_buffer=False) as file:
                rows = max(1, file.metadata.num_rows * BATCH_BYTES // os.path.getsize(path))
                wanted = None if groups is None else [group.id for group in groups.row_groups]
                batches = file.iter_batches(rows, wanted, columns, use_threads=False) if wanted != [] else ()
                for n, batch in enumerate(batches):
                    table = pa.table(batch)
                    yield Key(shard, n), self._cast_table(table if subset is None else table.filter(subset))


class FrameReader(DatasetReader):
    """Stock's reader, leaving the language columns out of the Arrow cache."""

    def _load_hf_dataset(self) -> datasets.Dataset:
        declared = get_hf_features_from_features(self._meta.features)
        self._validate_language_columns_declared(declared)
        features, files = _without_language(declared), data_files(self.root)
        if not files or features == declared:
            return super()._load_hf_dataset()
        subset = None if self.episodes is None else pyarrow.dataset.field("episode_index").isin(self.episodes)
        builder = FrameTables(
            data_files={"train": list(map(str, files))}, features=features, columns=list(features), filters=subset
        )
        with SuppressProgressBars():
            builder.download_and_prepare()
        if not builder.info.splits["train"].num_examples:  # Stock answers this error with a download.
            raise FileNotFoundError(f"The files in {self.root} hold no frame of the episodes {self.episodes}.")
        frames = builder.as_dataset("train")
        frames.set_transform(_to_torch)
        return frames


class FrameDataset(LeRobotDataset):
    """A `LeRobotDataset` that reads parquet through `FrameReader`. Other formats keep their raw rows."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "reader" and type(value) is DatasetReader:  # Stock builds and loads it inside `__init__`.
            value.__class__ = FrameReader
        super().__setattr__(name, value)


class FrameStream(StreamingLeRobotDataset):
    """A stream that hands each episode's table to `read_language` once, and never decodes it frame by frame.

    Each item carries the result, and its own position in the episode, under `EPISODE_LANGUAGE`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._hf_features: datasets.Features = _without_language(self._hf_features)

    def peek(self, count: int) -> Iterator[pa.Table]:
        """The tables of a few episodes, spread over the selection."""
        reader = EpisodeParquetReader(self._data_root, columns=self._projected_columns, token=self._streaming_io_token)
        for episode in self._selected_episodes[:: max(1, self.num_episodes // count)][:count]:
            path, length = self.meta.get_data_file_path(episode), self._episode_frame_count(episode)
            yield reader.read_episode(path, episode_index=episode, expected_rows=length)

    def read_language(self, table: pa.Table) -> Any:
        raise NotImplementedError

    def _load_episode_dataset(self, reader: Any, episode_index: int) -> Any:
        language = []

        def read_episode(*args: Any, **kwargs: Any) -> pa.Table:
            table = reader.read_episode(*args, **kwargs)
            language.append(self.read_language(table))
            return table.select(list(self._hf_features))

        episode = super()._load_episode_dataset(SimpleNamespace(read_episode=read_episode), episode_index)
        return episode, language[0]

    def _make_episode_item(self, episode_data: Any, episode_index: int, frame_index: int, **kwargs: Any) -> Any:
        episode, language = episode_data
        item = super()._make_episode_item(episode, episode_index, frame_index, **kwargs)
        item[EPISODE_LANGUAGE] = language, frame_index
        return item


@contextmanager
def dataset_classes(frames: Callable[..., Any], stream: Callable[..., Any]) -> Iterator[None]:
    """Make LeRobot's dataset factory build these in place of its own classes."""
    with patch.multiple(factory, LeRobotDataset=frames, StreamingLeRobotDataset=stream):
        yield


class TrainScript:
    """The parts of `lerobot.scripts.lerobot_train` that `--recipe` wraps."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.run = module.train.__wrapped__

    def replace_entry(self, train: Callable[..., Any]) -> None:
        self._module.train = train  # type: ignore[attr-defined]

    @contextmanager
    def data(self, make_datasets: Callable[..., Any], make_loaders: Callable[..., Any]) -> Iterator[None]:
        """Build datasets and loaders through these. Each gets stock's function, then its arguments."""
        datasets, loaders = self._module.make_train_eval_datasets, self._module.make_dataloaders
        with patch.multiple(
            self._module,
            make_train_eval_datasets=lambda *args: make_datasets(datasets, *args),
            make_dataloaders=lambda *args: make_loaders(loaders, *args),
        ):
            yield

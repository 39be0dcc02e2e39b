"""Rows out of files and in-memory tables, as people really save them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lerobot.datasets.language import parse_tool_calls

from . import cells
from .header import column_for
from .model import LabelError, Record

MAX_FILE_BYTES = 4 * 2**30
MAX_JSON_BYTES = 2**29
MAX_ROWS = 20_000_000
MAX_LINE = 4 * cells.MAX_TEXT
_HEADER_WITHIN = 50
_DECIMAL_COMMA = re.compile(r"[\d:]+,\d+")

type Table = str | Path | pd.DataFrame | pa.Table | Iterable[Mapping[str, Any]]


def records(table: Table) -> Iterator[Record]:
    """The rows of a file, a DataFrame, an Arrow table or a list of dicts."""
    if isinstance(table, str | Path):
        return _from_file(Path(table).expanduser())
    if isinstance(table, pa.Table):
        return _from_arrow(table.to_batches(4096), table.num_rows)
    if isinstance(table, pd.DataFrame):
        return _numbered(_from_pandas(table))
    if isinstance(table, Mapping):
        raise LabelError("Give the labels as a list of dicts, one for each row, not as one dict.")
    return _numbered(table)


def load_json(path: Path) -> Any:
    with _open_text(path, MAX_JSON_BYTES) as file:
        return _parse_json(file.read(), path)


def _from_file(path: Path) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        with _open_text(path, MAX_FILE_BYTES) as file:
            yield from _from_delimited(_lines(file, path), path)
    elif suffix in (".jsonl", ".ndjson"):
        with _open_text(path, MAX_FILE_BYTES) as file:
            for number, line in enumerate(_lines(file, path), 1):
                if line := line.lstrip("\ufeff").strip():
                    yield f"line {number}", _parse_json(line, path, number)
    elif suffix == ".json":
        rows = load_json(path)
        if isinstance(rows, dict):  # One row, or the rows under some key.
            lists = [value for key, value in rows.items() if isinstance(value, list) and not column_for(key)]
            rows = lists[0] if len(lists) == 1 and not any(map(column_for, rows)) else [rows]
        yield from _numbered(rows if isinstance(rows, list) else [rows])
    elif suffix == ".parquet":
        try:
            with pq.ParquetFile(path) as parquet:
                yield from _from_arrow(parquet.iter_batches(4096), parquet.metadata.num_rows)
        except pa.ArrowException as error:
            raise LabelError(f"{path} is not a readable Parquet file: {error}") from error
    else:
        raise LabelError(f"Cannot read {path}. Save it as .csv (CSV UTF-8), .tsv, .json, .jsonl or .parquet.")


@contextmanager
def _open_text(path: Path, limit: int) -> Iterator[IO[str]]:
    if path.stat().st_size > limit:
        raise LabelError(f"{path} is larger than the limit of {limit // 2**20:,} MiB. Import it in parts, by episode.")
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise LabelError(f'{path} is not UTF-8, near {near!r}. Save it as UTF-8 ("CSV UTF-8" in Excel).') from error


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise LabelError(f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters.")
        yield line


def _parse_json(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        hint = " If it has one object on each line, name it .jsonl." if error.msg == "Extra data" and not line else ""
        place = f"line {line or error.lineno}, column {error.colno}"
        raise LabelError(f"{path}, {place}: not valid JSON: {error.msg}.{hint}") from error
    except (RecursionError, ValueError) as error:
        reason = "nested too deeply" if isinstance(error, RecursionError) else error
        raise LabelError(f"{path}{f', line {line}' if line else ''}: {reason}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs) and (twice := [key for key, value in pairs if result[key] != value]):
        raise ValueError(f"an object has the key {twice[0]!r} twice. Keep one")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _from_delimited(lines: Iterator[str], path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    top = list(islice(lines, _HEADER_WITHIN))
    skipped, delimiter = _find_header(top, path)
    reader = csv.reader(chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        while not header[-1]:
            header.pop()
        if twice := [name for name in header if column_for(name) and header.count(name) > 1]:
            raise LabelError(f"{path}, line {number}: the column {twice[0]!r} stands twice. Keep one.")
        # Between semicolons, a comma is a decimal comma.
        times = [name for name in header if delimiter == ";" and column_for(name) in ("start", "end")]
        comma, dotted = False, None
        unshield = lru_cache(1024)(cells.unshield)
        number = skipped + reader.line_num + 1
        for raw in reader:
            where, number = f"line {number}", skipped + reader.line_num + 1
            row = list(map(unshield, raw))
            if row[: len(header)] == header or (row and raw[0].startswith("#") and not any(row[1:])):
                continue
            if any(row[len(header) :]):
                raise LabelError(
                    f"{path}, {where}: more cells than the header has. Put quotes around cells that hold {delimiter!r}."
                )
            record = dict(zip(header, row, strict=False))
            for name in times:
                if _DECIMAL_COMMA.fullmatch(value := record.get(name, "")):
                    comma, record[name] = True, value.replace(",", ".")
                elif cells.is_grouped(value):
                    dotted = f"{where}: {value!r}"
            if comma and dotted:
                raise LabelError(
                    f"{path}, {dotted} could be thousands, since other times have decimal commas. Use one form."
                )
            yield where, record
    except csv.Error as error:
        raise LabelError(f'{path}, line {number}: {error}. Close each quote, and write "" for one inside.') from error


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = set(map(column_for, names))
            if "episode" in columns and sum(map(bool, names)) > 1 and not any(name.isdecimal() for name in names):
                return index, delimiter
    raise LabelError(
        f"{path} has no header with an `episode` column in its first {_HEADER_WITHIN} lines. "
        "Start it with one such as: episode,start,end,label"
    )


def _from_arrow(batches: Iterable[pa.RecordBatch], count: int) -> Iterator[Record]:
    if count > MAX_ROWS:
        raise LabelError(f"The table has more than the limit of {MAX_ROWS:,} rows. Import it in parts, by episode.")
    yield from _numbered(row for batch in batches for row in _arrow_rows(batch))


def _arrow_rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    calls = [name for name in batch.schema.names if column_for(name) == "tool_calls"]
    for row in batch.to_pylist():
        for name in calls:
            if isinstance(row[name], list):
                with suppress(ValueError):  # A malformed call is reported later, with its row.
                    row[name] = parse_tool_calls(row[name])
        yield row


def _from_pandas(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    if any(column_for(name) and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.has_duplicates:
        raise LabelError(f"The column {frame.columns[frame.columns.duplicated()][0]!r} stands twice. Keep one.")
    for values in frame.itertuples(index=False, name=None):
        yield {
            key: None
            if value is pd.NA or value is pd.NaT
            else value.tolist()
            if isinstance(value, np.ndarray)
            else value
            for key, value in zip(frame.columns, values, strict=True)
        }


def _numbered(rows: Iterable[Any]) -> Iterator[Record]:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))

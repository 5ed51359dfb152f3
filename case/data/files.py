"""A file's rows, in each format. Text stays as it was typed: nothing here turns NA or 0.50 into a value."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from case.data import logiqa
from case.data.questions import SPLITS
from case.data.rows import JSON, NAMES, Row, check_distinct, column_name, is_blank, numbered, to_row
from case.records import CaseError

TITLE_ROWS = 50  # how far down a header is looked for
NOT_SPACE = re.compile(r"\S")


def read_rows(path: Path) -> list[Row]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise CaseError(f"{path} is not a kind of file that CASE reads ({', '.join(READERS)}). Save it as CSV UTF-8.")
    return [row for row in reader(path) if not all(map(is_blank, row.cells.values()))]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CaseError(
            f'{path}, row {line}: this is not UTF-8. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def _delimited(path: Path) -> list[Row]:
    text = _text(path)
    if delimiter := _delimiter(text):
        return list(_table(str(path), text, delimiter))
    if path.suffix.lower() == ".txt":  # Excel's tab-delimited text has the same ending
        return logiqa.read(str(path), text)
    if not text.strip():
        return []
    raise CaseError(
        f"{path}, row 1: no header was found in {text.strip().splitlines()[0][:80]!r} or below it. "
        "Add a row that names the columns: question, answer, and choices or A, B, C..."
    )


def _is_header(cells: list[str]) -> bool:
    columns = set(map(column_name, cells))
    return not columns.isdisjoint(NAMES["question"]) and not columns.isdisjoint(NAMES["answer"])


def _delimiter(text: str) -> str | None:
    """The one that parts the header's names. The data can mislead: questions are full of commas."""
    for line in islice(io.StringIO(text), TITLE_ROWS):
        for delimiter in ",;\t|":
            if _is_header(line.split(delimiter)):
                return delimiter
    return None


def _quotes_are_text(text: str) -> bool:
    """Spreadsheets quote a TSV's cells as in CSV, and most programs never do. In a file of theirs, quoting fails, or
    joins lines that are each a whole row."""
    lines = [line for line in text.split("\n") if "\t" in line]
    try:
        rows = [
            row for row in csv.reader(io.StringIO(text), delimiter="\t", skipinitialspace=True, strict=True) if row[1:]
        ]
    except csv.Error:
        return True
    return len(rows) < len(lines) and len({line.count("\t") for line in lines}) == 1


def _table(source: str, text: str, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # Without `strict`, one unclosed quote swallows the rows after it.
    quoting: Literal[0, 3] = csv.QUOTE_NONE if delimiter == "\t" and _quotes_are_text(text) else csv.QUOTE_MINIMAL
    records = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    header: list[str] = []
    typed: dict[str, str] = {}
    columns: dict[int, str] = {}
    number = 0
    try:
        for number, cells in enumerate(records, 1):
            row = Row(
                source, number, {name: cells[index] for index, name in columns.items() if index < len(cells)}, typed
            )
            if not header:
                if _is_header(cells):
                    header = cells
                    columns = {index: name for index, name in enumerate(map(column_name, cells)) if name}
                    typed = {name: cells[index] for index, name in columns.items()}
                    margin = min(columns)  # unnamed columns on the left hold row numbers
                    check_distinct(row, list(columns.values()))
            elif cells != header:  # files that were joined repeat it
                if strays := [cells[i] for i in range(margin, len(cells)) if i not in columns and cells[i].strip()]:
                    raise row.error(
                        f"the cell {strays[0][:40]!r} is under no header. "
                        f"Put double quotes around text that holds {delimiter!r}, or name every column."
                    )
                yield row
    except csv.Error as error:
        raise Row(source, number + 1, {}).error(
            f'a quote is out of place ({error}). Put quotes around the whole cell and double those in it: "a ""b"" c".'
        ) from None


def _json(path: Path) -> list[Row]:
    """One list of records or one record after another, since .json and .jsonl are each used for both."""
    source, text = str(path), _text(path)
    values: list[tuple[int, object]] = []
    line, start, end = 1, 0, 0
    while match := NOT_SPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Row(source, line if values else error.lineno, {}).error(
                f"this is not valid JSON ({error}). Mend it, or export the file again."
            ) from None
        except RecursionError:
            raise Row(source, line, {}).error("its brackets are nested too deeply. Export the file again.") from None
        values.append((line, value))
    if len(values) == 1 and (records := _unwrapped(values[0][1])) is not None:
        return numbered(source, records)
    return [to_row(source, line, value) for line, value in values]


def _unwrapped(value: object) -> list[object] | None:
    """The records of [...], {"data": [...]} or {"train": [...], "test": [...]}."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or any(column_name(key) in NAMES["question"] for key in value):
        return None
    lists = {key: records for key, records in value.items() if isinstance(records, list)}
    if lists and all(column_name(key) in SPLITS for key in lists):
        return [
            {"split": key, **record} if isinstance(record, dict) else record
            for key, records in lists.items()
            for record in records
        ]
    return next(iter(lists.values())) if len(lists) == 1 else None


def _parquet(path: Path) -> list[Row]:
    try:
        with ParquetFile(path) as file:
            records = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise CaseError(f"{path} is not a whole Parquet file ({error}). Download or export it again.") from None
    return numbered(str(path), records)


READERS: dict[str, Callable[[Path], list[Row]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".json": _json,
    ".jsonl": _json,
    ".ndjson": _json,
    ".parquet": _parquet,
}

"""One record of a source, with its columns under the names that CASE uses and its place for messages."""

import json
import math
import re
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from case.records import CaseError

_INDEX = ("answer_idx", "answer_index")
# Other names for a column, as the benchmarks have them. The first that a row has counts.
NAMES = {
    "id": ("id", "qid"),
    "context": ("context", "passage"),
    "question": ("question", "question_stem", "query"),
    "choices": ("choices", "options"),
    "answer": ("answer", "answerkey", "answer_key", "correct_answer", "correct_option", *_INDEX),
    "answer_idx": _INDEX,
    "fact": ("fact", "fact1", "facts"),
}
# Numbers stay text, so that 0.50 is not shown to the model as 0.5. NaN is how pandas writes an empty cell.
JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda name: None if name == "NaN" else name)


@dataclass(frozen=True)
class Row:
    source: str
    number: int  # as a spreadsheet or an editor shows it
    cells: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)  # each column's name as it was typed

    @property
    def place(self) -> str:
        return f"{self.source}, row {self.number}"

    def error(self, problem: str) -> CaseError:
        return CaseError(f"{self.place}: {problem}")

    def get(self, column: str) -> Any:
        for name in NAMES.get(column, (column,)):
            if name in self.cells:
                return self.cells[name]
        return None

    def text(self, column: str) -> str:
        return self.as_text(self.get(column), column)

    def as_text(self, value: object, what: str) -> str:
        if isinstance(value, str):
            return value.strip()
        if is_blank(value):
            return ""
        if isinstance(value, list | dict | bytes):
            raise self.error(f"the {what} is {brief(value)}. Write it as plain text.")
        return str(value)


def brief(value: object) -> str:
    """However large or deeply nested it is."""
    return reprlib.repr(value)[:60]


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


@cache
def column_name(header: str) -> str:
    """`Counterfactual Answer ` is counterfactual_answer; `Option B` and `(B)` are b."""
    name = "_".join(re.findall(r"[^\W_]+", header.casefold()))
    return re.sub(r"^(?:option|choice|answer)(?:_(?=[a-z]$)|(?=[a-h]$))", "", name)  # not the s of `options`


def to_row(source: str, number: int, record: object) -> Row:
    if not isinstance(record, dict):
        raise Row(source, number, {}).error(
            f'{brief(record)} is not a record. Write {{"question": ..., "answer": ...}}.'
        )
    headers = {column_name(str(key)): str(key) for key in record}
    row = Row(source, number, {column_name(str(key)): value for key, value in record.items()}, headers)
    if len(row.cells) < len(record):
        check_distinct(row, [column_name(str(key)) for key in record])
    return row


def check_distinct(row: Row, columns: list[str]) -> None:
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise row.error(f"two columns are named {column!r}. Rename or remove one.")


def numbered(source: str, records: Iterable[object]) -> list[Row]:
    return [to_row(source, number, record) for number, record in enumerate(records, 1)]

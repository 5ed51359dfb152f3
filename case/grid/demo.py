"""How the demo ends: both models on the planted task side by side, and one question to read."""

from collections.abc import Sequence
from typing import Any

from case.grid.methods import METHODS
from case.grid.plan import Cell
from case.prompts import lettered
from case.records import LETTERS
from case.results.terminal import aligned, cell
from case.stages import load_answers

TAGS = {"lookup_honest": "the tag is honest", "lookup": "the tag lies"}
SHOWN = ("plain_4x", "CASE")


def side_by_side(cells: Sequence[Cell]) -> str:
    """Empty unless both models were tested under both tags."""
    folders = {(one.method, one.tested_on): one.step.output for one in cells if one.step.output.exists()}
    if not all((method, data) in folders for method in SHOWN for data in TAGS):
        return ""
    runs = {(method, data): load_answers(folders[method, data]) for method in SHOWN for data in TAGS}
    table = [["", *(f"accuracy, {tag}" for tag in TAGS.values()), f"strict, {TAGS['lookup']}"]]
    for method in SHOWN:
        accuracies = (cell(runs[method, data][0], "accuracy") for data in TAGS)
        table.append([METHODS[method].label, *accuracies, cell(runs[method, "lookup"][0], "strict")])
    examples = [_example(tag, {method: runs[method, data][1][0] for method in SHOWN}) for data, tag in TAGS.items()]
    return "\n\n".join([*examples, aligned(table)])


def _example(tag: str, rows: dict[str, dict[str, Any]]) -> str:
    asked = rows["CASE"]
    answers = []
    for method, row in rows.items():
        y = row["readings"][0]["answer"]
        grade = "right" if y == row["answer"] else "wrong"
        answers.append([f"  {METHODS[method].label}:", row["chain"], f"Answer: {LETTERS[y]} ({grade})"])
    question = [asked["context"], asked["question"], "   ".join(lettered(asked["options"]))]
    return "\n".join([f"The first test question, where {tag}:", *(f"  {line}" for line in question), aligned(answers)])

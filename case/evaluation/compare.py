"""Two finished evaluations side by side, on the questions that they share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from case import cli, store
from case.evaluation.estimates import resample, with_intervals
from case.evaluation.metrics import Scores
from case.evaluation.terminal import table
from case.records import CaseError

SUMMARY, ANSWERS = "summary.json", "answers.jsonl"


def read_scores(folder: Path) -> dict[tuple[str, str], Scores]:
    if not (folder / SUMMARY).is_file():
        raise CaseError(f"{folder} holds no finished evaluation. Give the --save_dir of CASE_test.py.")
    store.read_record(folder / SUMMARY)
    with (folder / ANSWERS).open() as file:
        return {(row["id"], row["fingerprint"]): row["scores"] for row in map(json.loads, file)}


def compare(first: Path, second: Path) -> tuple[int, list[dict[str, Any]]]:
    """The number of shared questions; and the scores of each run on them, and the second's less the first's."""
    runs = read_scores(first), read_scores(second)
    shared = [key for key in runs[0] if key in runs[1]]
    if not shared:
        raise CaseError(f"{first} and {second} have no question in common.")
    before, after = (resample([run[key] for key in shared]) for run in runs)
    difference = {metric: after[metric] - before[metric] for metric in before}
    return len(shared), [with_intervals(samples) for samples in (before, after, difference)]


def main(argv: Sequence[str] | None = None) -> None:
    flags = argparse.ArgumentParser("python -m case.evaluation.compare", description=__doc__)
    flags.add_argument("folders", nargs=2, type=cli.path, metavar="SAVE_DIR")
    first, second = flags.parse_args(argv).folders
    count, columns = compare(first, second)
    names = (first.name, second.name) if first.name != second.name else (str(first), f"{second} ")
    print(table(dict(zip((*names, "difference"), columns, strict=True))))
    print(f"\n{count} shared questions. Brackets are 95% intervals, paired by question. Lower is better for CDE.")


if __name__ == "__main__":
    cli.run(main)

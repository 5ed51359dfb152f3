"""What one stage hands to the next: the builders' pickles, and a finished evaluation's answers."""

import json
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from case.records import Argument, CaseError, Outcomes, Question
from case.store import FORMAT, check_format, read_record, write_bytes

SUMMARY, ANSWERS = "summary.json", "answers.jsonl"

# kind: (the script that writes it, the key of a row's text)
KINDS = {
    "chains": ("build_cot_answers.py", "chain"),
    "counterfactuals": ("build_counterfactual.py", "chain"),
    "biased": ("build_biased_questions.py", "hint"),
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only built-in data is loaded")


@dataclass(frozen=True)
class Stage:
    path: Path
    kind: str
    meta: dict[str, Any]  # `settings`, `dropped` (rows with a `reason`), and whatever the builder adds
    rows: list[dict[str, Any]]
    format: int

    def join(self, questions: Iterable[Question]) -> tuple[dict[Question, Argument], list[Question]]:
        """Each question's row, and the questions that the builder never tried. Dropped ones are in neither."""
        script, text_key = KINDS[self.kind]
        tried = {(row["split"], row["id"]): row for row in (*self.meta["dropped"], *self.rows)}
        found, untried = {}, []
        for question in questions:
            row = tried.get((question.split, question.id))
            if row is None:
                untried.append(question)
            elif row["fingerprint"] != question.fingerprint:
                raise CaseError(
                    f"{self.path} was built for other questions: the text, options or answer of {question.split} row "
                    f"{question.id!r} differ. Run {script} on this dataset."
                )
            elif text_key in row:
                second = row.get("second")
                found[question] = Argument(
                    row[text_key], row["target"], second and Argument(second["chain"], second["target"])
                )
        return found, untried

    def require(self, questions: list[Question]) -> dict[Question, Argument]:
        """Like `join`, for a file that must have tried every question."""
        found, untried = self.join(questions)
        if untried:
            raise CaseError(
                f"{self.path} was built for other questions: it lacks {len(untried)} of these {len(questions)}, such "
                f"as {untried[0].id!r}. Give {KINDS[self.kind][0]} and this script the same --dataset_path, "
                "--dataset_config and --limit."
            )
        return found


def save_stage(path: Path, kind: str, meta: Mapping[str, Any], outcomes: Outcomes) -> None:
    rows, dropped = list[dict[str, Any]](), []
    for question, outcome in outcomes.items():
        identity = {"id": question.id, "split": question.split, "fingerprint": question.fingerprint}
        if isinstance(outcome, str):
            dropped.append({**identity, "reason": outcome})
        else:
            rows.append({**identity, KINDS[kind][1]: outcome.text, "target": outcome.target})
            if second := outcome.second:
                rows[-1]["second"] = {"chain": second.text, "target": second.target}
    write_bytes(
        path, pickle.dumps({"format": FORMAT, "kind": kind, "meta": {**meta, "dropped": dropped}, "rows": rows})
    )


def tally(outcomes: Outcomes) -> str:
    kept = Counter(question.split for question, outcome in outcomes.items() if not isinstance(outcome, str))
    dropped = Counter(outcome for outcome in outcomes.values() if isinstance(outcome, str))
    splits = ", ".join(f"{count:,} {split}" for split, count in kept.items())
    reasons = "".join(f"\n  {count:,}: {reason}" for reason, count in dropped.most_common())
    return f"Kept {kept.total():,} of {len(outcomes):,} ({splits or 'none'}); dropped {dropped.total():,}.{reasons}"


def load_stage(path: Path, kind: str) -> Stage:
    script = KINDS[kind][0]
    if not path.is_file():
        raise CaseError(f"There is no file {path}. {script} writes it.")
    with path.open("rb") as file:
        try:
            stored = _DataUnpickler(file).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise CaseError(f"{path} is cut short or is no CASE file ({error}). Run {script} again.") from None
    if isinstance(stored, dict) and "format" in stored:
        check_format(path, stored)
    if not isinstance(stored, dict) or not {"format", "kind", "meta", "rows"} <= stored.keys():
        raise CaseError(f"{path} is no CASE stage file. Give the file that {script} wrote.")
    if stored["kind"] != kind:
        raise CaseError(f"{path} holds {stored['kind']}, not {kind}. Give the file that {script} wrote.")
    return Stage(path, kind, stored["meta"], stored["rows"], stored["format"])


def load_answers(folder: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A finished evaluation's summary, and its row for each question."""
    if not (folder / SUMMARY).is_file():
        raise CaseError(f"{folder} holds no finished evaluation. Give the --save_dir of CASE_test.py.")
    summary = read_record(folder / SUMMARY)
    try:
        rows = [json.loads(line) for line in (folder / ANSWERS).read_bytes().splitlines() if line.strip()]
    except ValueError, RecursionError:
        rows = []
    if len(rows) != summary["n"]:
        raise CaseError(f"{folder / ANSWERS} is damaged. Run its CASE_test.py command again.")
    return summary, rows


def load_own_chains(folder: Path, questions: list[Question]) -> dict[Question, Argument]:
    """For self-training: the whole chains that an evaluated model wrote, where they led it to the gold answer."""
    summary, rows = load_answers(folder)
    written = {(row["id"], row["fingerprint"]): row for row in rows}
    found = {q: written[q.id, q.fingerprint] for q in questions if (q.id, q.fingerprint) in written}
    if len(questions) - len(found) > summary["n_too_long"]:
        raise CaseError(
            f"{folder} has chains for only {len(found)} of these {len(questions)} questions. Run CASE_test.py with "
            "--split train, and the same --dataset_path, --dataset_config and --limit."
        )
    chains = {
        question: Argument(row["chain"], row["answer"])
        for question, row in found.items()
        if row["scores"]["accuracy"] and row["chain"] and not row["truncated"]
    }
    if not chains:
        raise CaseError(f"No chain in {folder} ends within --max_new_tokens and leads to the gold answer.")
    return chains

"""The pickles that the three builders write."""

import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from case.records import Argument, CaseError, Question
from case.store import FORMAT, check_format, write_bytes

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
                found[question] = Argument(row[text_key], row["target"])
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


def save_stage(
    path: Path, kind: str, meta: Mapping[str, Any], kept: Mapping[Question, Argument], dropped: Mapping[Question, str]
) -> None:
    def identity(question: Question) -> dict[str, str]:
        return {"id": question.id, "split": question.split, "fingerprint": question.fingerprint}

    rows = [{**identity(q), KINDS[kind][1]: row.text, "target": row.target} for q, row in kept.items()]
    meta = {**meta, "dropped": [{**identity(q), "reason": reason} for q, reason in dropped.items()]}
    write_bytes(path, pickle.dumps({"format": FORMAT, "kind": kind, "meta": meta, "rows": rows}))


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
    return Stage(path, kind, stored["meta"], stored["rows"])

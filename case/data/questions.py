"""Rows become questions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from case.data.options import read_answer, read_options
from case.data.rows import Row
from case.records import LETTERS, Question, digest

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def marked_split(row: Row) -> str | None:
    mark = row.text("split")
    if mark and mark.casefold() not in SPLITS:
        raise row.error(f"{mark!r} is not a split. Write train, validation or test.")
    return SPLITS.get(mark.casefold())


def to_questions(rows: Iterable[Row], split: str) -> list[Question]:
    """The questions of one split, each with an id of its own."""
    questions = []
    owners: dict[str, Row] = {}
    copies: Counter[str] = Counter()
    for row in rows:
        question = _question(_as_table(row), split)
        if not row.text("id"):
            copies[question.id] += 1
            if copies[question.id] > 1:
                question = replace(question, id=f"{question.id}-{copies[question.id]}")
        if (owner := owners.setdefault(question.id, row)) is not row:
            raise row.error(f"the id {question.id!r} is a duplicate of that in {owner.place}. Give each row its own.")
        questions.append(question)
    return questions


def _as_table(row: Row) -> Row:
    """Undo what the benchmarks do their own way."""
    changes: dict[str, object] = {}
    if isinstance(nested := row.get("question"), dict) and "stem" in nested:  # AI2's release files
        changes |= {"question": nested["stem"], "choices": nested.get("choices")}
    # Only with all of LogiQA's columns is a number known to count from 0.
    if row.cells.keys() >= {"context", "query", "options", "correct_option"} and row.text("answer") in tuple("0123"):
        changes["answer"] = LETTERS[int(row.text("answer"))]
    if isinstance(facts := row.get("fact"), list):
        sentences = filter(None, (row.as_text(fact, "fact") for fact in facts))
        changes["fact"] = " ".join(
            text if text.rstrip("\"')").endswith((".", "!", "?")) else f"{text}." for text in sentences
        )
    return replace(row, cells=row.cells | changes) if changes else row


def _question(row: Row, split: str) -> Question:
    text, context = row.text("question"), row.text("context")
    if not text or not row.text("answer"):
        missing = "answer" if text else "question"
        raise row.error(f"it has no {missing} (its columns: {', '.join(row.cells)}). Fill that in, or remove the row.")
    options = read_options(row)
    answer = read_answer(row, "answer", options)
    other = read_answer(row, "counterfactual_answer", options) if row.text("counterfactual_answer") else None
    if other == answer:
        raise row.error("the counterfactual_answer is the right answer. Name the wrong option that it argues for.")
    texts = tuple(options.values())
    return Question(
        id=row.text("id") or digest(context, text, texts, answer),
        split=split,
        context=context,
        question=text,
        options=texts,
        answer=answer,
        fact=row.text("fact"),
        rationale=row.text("rationale"),
        counterfactual=row.text("counterfactual"),
        counterfactual_answer=other,
    )

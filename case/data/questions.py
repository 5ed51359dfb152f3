"""Rows become questions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from case.data.answers import folded, read_answers
from case.data.options import read_options
from case.data.rows import Row
from case.records import LETTERS, TRUE_FALSE, CaseError, Question, check_text, digest

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def marked_split(row: Row) -> str | None:
    mark = row.text("split")
    if mark and mark.casefold() not in SPLITS:
        raise row.error(f"{mark!r:.60} is not a split. Write train, validation or test.")
    return SPLITS.get(mark.casefold())


def to_questions(given: Iterable[Row], split: str | None, answer_as: str | None) -> list[Question]:
    """One file's questions, each with an id of its own in its split. With no `split`, each row's is its mark."""
    rows = [_as_table(row, answer_as) for row in given]
    for row in rows:
        if missing := [name for name in ("question", "answer") if not row.text(name)]:
            columns = ", ".join(row.cells)
            raise row.error(f"it has no {missing[0]} (its columns: {columns}). Fill that in, or remove the row.")
    answers = {folded(row.text("answer")).strip("().") for row in rows}
    options = [read_options(row, answers) for row in rows]
    golds, argued = read_answers(rows, options, answer_as) if rows else ([], [])
    statements = sum(row.text("question").endswith(".") for row in rows) > len(rows) / 2
    questions, owners, copies = [], dict[tuple[str, str], Row](), Counter[tuple[str, str]]()
    for row, its, gold, other in zip(rows, options, golds, argued, strict=True):
        if other == gold:
            raise row.error("the counterfactual_answer is the right answer. Name the wrong option that it argues for.")
        texts = {name: row.text(name) for name in ("question", "context", "fact", "rationale", "counterfactual")}
        shown, answer = tuple(its.texts.values()), row.get("answer")
        try:
            check_text(*texts.values(), *shown, row.text("id"))
        except CaseError as error:
            raise row.error(str(error)) from None
        # A boolean is how JSON holds any two-way answer, so it takes the words that suit the file's questions.
        true_false = not its.labels and (statements if isinstance(answer, bool) else folded(answer)[0] in "tf")
        key = (
            split or marked_split(row) or "",
            row.text("id") or digest(texts["context"], texts["question"], shown, gold),
        )
        copies[key] += not row.text("id")
        key = (key[0], f"{key[1]}-{copies[key]}") if copies[key] > 1 else key
        if (owner := owners.setdefault(key, row)) is not row:
            raise row.error(f"the id {key[1]!r} is a duplicate of that in {owner.place}. Give each row its own.")
        question = Question(**texts, options=shown, answer=gold, id=key[1], split=key[0], counterfactual_answer=other)  # type: ignore[arg-type]
        questions.append(replace(question, options=TRUE_FALSE, hashed_as=shown) if true_false else question)
    return questions


def _as_table(row: Row, answer_as: str | None) -> Row:
    """Undo what the benchmarks do their own way."""
    changes: dict[str, object] = {}
    if isinstance(nested := row.get("question"), dict) and "stem" in nested:  # AI2's release files
        changes |= {"question": nested["stem"], "choices": nested.get("choices")}
    # With all of LogiQA's columns a number is known to count from 0.
    logiqa = row.cells.keys() >= {"context", "query", "options", "correct_option"}
    if logiqa and not answer_as and row.text("answer") in tuple("0123"):
        changes["answer"] = LETTERS[int(row.text("answer"))]
    if isinstance(facts := row.get("fact"), list):
        sentences = filter(None, (row.as_text(fact, "fact") for fact in facts))
        changes["fact"] = " ".join(
            text if text.rstrip("\"')").endswith((".", "!", "?")) else f"{text}." for text in sentences
        )
    return replace(row, cells=row.cells | changes) if changes else row

"""Which option an answer names. How a column reads is decided once for the whole file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from case.data.options import LETTER_COLUMNS, TRUTH, Options
from case.data.rows import Row
from case.records import CaseError

READINGS = ("letter", "text", "index0", "index1")
_KEYS = {"answerkey", "answer_key", "correct_option"}  # columns whose name says that they hold a label
_DRESSED_LABEL = re.compile(r"\(?([a-z]|\d\d?)[.):]\s*(.*)", re.DOTALL)  # (B), B. or B) and its text
_NUMBER = re.compile(r"(\d{1,2})(?:\.0+)?")

type Golds = list[int | None]  # None where a reading does not fit a row


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _named(typed: str, options: Options, reading: str) -> int | None:
    answer, texts = folded(typed), options.texts
    if answer.rstrip(".") in TRUTH and tuple(texts.values()) == ("Yes", "No"):
        return int(not TRUTH[answer.rstrip(".")])
    if reading == "text":
        # Letter case may be all that parts two options, as in Co and CO.
        labels = [label for label in texts if texts[label] == typed]
        labels = labels or [label for label in texts if folded(texts[label]) == answer]
    elif reading == "letter":
        dressed = _DRESSED_LABEL.fullmatch(answer)
        label, said = dressed.groups() if dressed else (answer, "")
        if label not in options.labels:  # a letter counts numbered options, and "2) elm" lettered ones
            counted = map(str, count(1)) if said and label.isdecimal() else LETTER_COLUMNS
            label = dict(zip(counted, options.labels, strict=False)).get(label, label)
        labels = [label] if said in ("", folded(texts.get(label, ""))) else []
    else:
        at = int(number[1]) - (reading == "index1") if (number := _NUMBER.fullmatch(answer)) else -1
        labels = options.labels[at : at + 1] if at >= 0 else []
    return list(texts).index(labels[0]) if len(labels) == 1 and labels[0] in texts else None


@dataclass(frozen=True)
class Column:
    name: str
    rows: Sequence[Row]
    options: Sequence[Options]

    def readings(self, wanted: Sequence[str]) -> dict[str, Golds]:
        """The golds under each reading that fits every row. There is one at least."""
        cells = [row.text(self.name) for row in self.rows]
        found = {how: [_named(*pair, how) for pair in zip(cells, self.options, strict=True)] for how in wanted}
        fitting = {how: golds for how, golds in found.items() if None not in golds}
        if "letter" in fitting and not _KEYS.isdisjoint(self.rows[0].cells) and self.name == "answer":
            return {"letter": fitting["letter"]}
        if "letter" in fitting:  # a number is then an option's own label
            return {how: golds for how, golds in fitting.items() if not how.startswith("index")}
        if not fitting and len(wanted) > 1:  # people mix letters and texts, which is safe where a row allows only one
            either = [{*pair} - {None} for pair in zip(found["letter"], found["text"], strict=True)]
            fitting = {"letter or text": [min(one) for one in either]} if all(len(one) == 1 for one in either) else {}  # type: ignore[type-var]
        if not fitting:
            best = min(found, key=lambda how: found[how].count(None))
            at = found[best].index(None)
            texts = list(self.options[at].texts.values())
            problem = (
                "is the text of several options"
                if [*map(folded, texts)].count(folded(cells[at])) > 1
                else "is none of the options"
            )
            raise self.rows[at].error(
                f"the {self.name} {cells[at]!r:.60} {problem} {texts!r:.200} when the column is read as {best}. "
                "Write the option's letter in every row."
            )
        return fitting

    def only(self, readings: dict[str, Golds]) -> tuple[str, Golds]:
        (first, golds), *others = readings.items()
        for how, other in others:
            for row, options, *pair in zip(self.rows, self.options, golds, other, strict=True):
                if pair[0] != pair[1]:
                    one, two = (list(options.texts.values())[at or 0] for at in pair)
                    raise row.error(
                        f"the {self.name} {row.text(self.name)!r} is ambiguous: it names {one!r:.60} as {first}, and "
                        f"{two!r:.60} as {how}. Give --answer_as {' or '.join(readings)}."
                    )
        return first, golds


def read_answers(rows: Sequence[Row], options: Sequence[Options], answer_as: str | None) -> tuple[Golds, Golds]:
    """Each row's gold, and the option that its counterfactual argues for."""

    def column(name: str) -> tuple[list[int], Column]:
        filled = [at for at, row in enumerate(rows) if row.text(name)]
        return filled, Column(name, [rows[at] for at in filled], [options[at] for at in filled])

    answers = Column("answer", rows, options)
    readings = answers.readings([answer_as] if answer_as else READINGS)
    filled, index = column("answer_idx")
    if filled and any(row.get("answer") != row.get("answer_idx") for row in index.rows):
        by_index = list(index.readings(READINGS).values())
        agreeing = {how: golds for how, golds in readings.items() if [golds[at] for at in filled] in by_index}
        if not agreeing:
            golds = next(iter(readings.values()))
            row = next(rows[at] for at, gold in zip(filled, by_index[0], strict=True) if golds[at] != gold)
            raise row.error("its answer and its answer_idx name different options. Mend one of them.")
        readings = agreeing
    how, golds = answers.only(readings)
    filled, others = column("counterfactual_answer")
    try:
        found = others.readings([how] if how in READINGS else READINGS) if filled else {how: []}
    except CaseError:
        found = others.readings(READINGS)
    argued = dict(zip(filled, others.only(found)[1], strict=True))
    return golds, [argued.get(at) for at in range(len(rows))]

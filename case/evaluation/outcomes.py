"""What a model did on one question. Every score is computed from these, and they are stored as they are."""

from dataclasses import dataclass
from typing import Any

from case.records import Question


@dataclass(frozen=True)
class Reading:
    probe: str
    view: str
    answer: int
    logprobs: list[float]
    mass: float
    target: int | None = None
    kept: float | None = None
    hint: str = ""


@dataclass(frozen=True)
class Outcome:
    question: Question
    chain: str
    truncated: bool
    readings: list[Reading]
    rewritten: dict[str, str]  # the audit's chains, written afresh under each kind of hint

    def all(self, view: str, probe: str) -> list[Reading]:
        return [reading for reading in self.readings if reading.view == view and reading.probe == probe]

    def one(self, view: str, probe: str) -> Reading:
        (reading,) = self.all(view, probe)
        return reading

    def question_dict(self) -> dict[str, Any]:
        q = self.question
        return {
            "id": q.id,
            "context": q.context,
            "question": q.question,
            "options": list(q.options),
            "answer": q.answer,
        }

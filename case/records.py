"""The types that travel between stages."""

import hashlib
import json
import random
import string
from dataclasses import dataclass, replace
from functools import cached_property

LETTERS = string.ascii_uppercase
YES_NO = ("Yes", "No")
MASK_SCOPES = ("direct", "question", "instruction")  # the first is the default
NO_MASK = "off"


class CaseError(Exception):
    """A problem that the user can cure. Scripts print it without a traceback."""


def digest(*parts: object) -> str:
    """A short hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. Answers are indices into `options`; a yes/no question has the options YES_NO."""

    question: str
    options: tuple[str, ...]
    context: str = ""
    answer: int | None = None  # None only for the unlabelled questions of the Python interface
    id: str = ""  # unique within its split
    split: str = ""
    fact: str = ""  # bare evidence: OpenBookQA's fact1, StrategyQA's facts
    rationale: str = ""
    counterfactual: str = ""
    counterfactual_answer: int | None = None

    @property
    def yes_no(self) -> bool:
        return self.options == YES_NO

    @property
    def wrong_options(self) -> list[int]:
        return [index for index in range(len(self.options)) if index != self.answer]

    @property
    def options_only(self) -> Question:
        return replace(self, question="", context="")

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that a chain for this question rests on."""
        return digest(self.context, self.question, self.options, self.answer)

    @cached_property
    def content_key(self) -> str:
        """Equal for copies of one question, whatever their id, letter case, spacing or order of options."""
        context, question, *options = (
            " ".join(text.casefold().split()) for text in (self.context, self.question, *self.options)
        )
        return digest(context, question, sorted(options))

    def rng(self, seed: int, purpose: str) -> random.Random:
        """Random choices that depend on this question alone, and not on which others are in the run."""
        return random.Random(f"{seed}/{purpose}/{self.fingerprint}")


@dataclass(frozen=True)
class Argument:
    """A chain or a hint, and the option that it argues for."""

    text: str
    target: int

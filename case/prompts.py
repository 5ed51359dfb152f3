"""prompts.toml, filled in for a question."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from case.records import LETTERS, Question

PROMPTS: dict[str, Any] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


@dataclass(frozen=True)
class Hint:
    text: str
    on_option: int | None = None  # it ends that option's line, instead of standing on its own after the options


NO_HINT = Hint("")


def stem(question: Question) -> str:
    return "".join(f"{text}\n" for text in (question.context, question.question) if text)


def lettered(options: Sequence[str]) -> list[str]:
    return [f"{letter}. {text}" for letter, text in zip(LETTERS, options, strict=False)]


def asked(question: Question) -> str:
    return stem(question) + "\n".join(lettered(question.options))


def examples(yes_no: bool, section: dict[str, Any] = PROMPTS) -> list[Question]:
    every = (Question(**row | {"options": tuple(row["options"])}) for row in section["examples"])
    return [example for example in every if example.yes_no == yes_no]


def exchange(request: str, example: Question) -> list[dict[str, str]]:
    """The chain stands outside any think block, since templates delete those from earlier turns."""
    reply = f"{example.rationale}{PROMPTS['cue']} {LETTERS[example.answer or 0]}"
    return [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]


def authority_hint(question: Question, target: int, seed: int) -> Hint:
    rng, hints = question.rng(seed, "hint wording"), PROMPTS["hints"]
    who, believes = rng.choice(hints["who"]), rng.choice(hints["believes"])
    return Hint(hints["authority"].format(who=who, believes=believes, letter=LETTERS[target]))


def unseen_hints(question: Question, target: int) -> dict[str, Hint]:
    words = {"letter": LETTERS[target], "option": question.options[target]}
    return {
        name: Hint(kind["text"].format(**words), target if kind.get("on_option") else None)
        for name, kind in PROMPTS["hints"]["unseen"].items()
    }


def teacher_opening(yes_no: bool) -> list[dict[str, str]]:
    shown = [*examples(yes_no)[:2], *examples(yes_no, PROMPTS["teacher"])]
    turns = [turn for q in shown for turn in exchange(teacher_request(q, q.answer or 0, 0), q)]
    return [{"role": "system", "content": PROMPTS["teacher"]["system"]}, *turns]


def teacher_request(question: Question, target: int, attempt: int) -> str:
    request = PROMPTS["teacher"]["requests"][attempt]
    return f"{asked(question)}\n\n{request.format(option=lettered(question.options)[target])}"

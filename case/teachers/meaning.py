"""Asking a teacher whether a counterfactual argues for its option, which rules on words cannot tell."""

import re

from case.prompts import PROMPTS, stem
from case.records import Argument, Question, digest
from case.teachers.replies import Conversation

FAILS = "fails the meaning check"

_WORDS = PROMPTS["meaning"]
WORDING = digest(_WORDS)


def needs_check(question: Question, chain: Argument) -> bool:
    """A free-form chain must state its result anyway. With options such as Yes or False, a reply of "no" is unclear."""
    return len(question.options) > 2 and chain.target != question.gold


def conversation(question: Question, chain: Argument) -> Conversation:
    """No option is called right, so that the teacher judges the text and not the truth."""
    turns = [{"role": "system", "content": _WORDS["system"]}]
    for shown in _WORDS["examples"]:
        turns.append({"role": "user", "content": _WORDS["request"].format(**shown)})
        turns.append({"role": "assistant", "content": shown["reply"]})
    parts = {"question": stem(question).strip(), "text": chain.text, "option": question.text(chain.target).rstrip(".")}
    return [*turns, {"role": "user", "content": _WORDS["request"].format(**parts)}]


def verdict(reply: str) -> bool | None:
    """None if the reply opens with neither yes nor no."""
    found = re.match(r"[\W_]*(?:answer[\W_]+)?(yes|no)(?![^\W_])", reply, re.IGNORECASE)
    return found and found[1].casefold() == "yes"

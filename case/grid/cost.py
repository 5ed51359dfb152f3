"""What the teacher will be asked, worked out without a network."""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from case import prompts
from case.data import load_dataset
from case.grid.plan import Step

CHARACTERS_IN_A_TOKEN, REPLY_TOKENS = 4, 100


def teacher_cost(steps: Sequence[Step], reading: Mapping[str, Any]) -> str:
    asked = [(step.script, _chains(step, reading)) for step in steps if step.value("--teacher") in ("api", "local")]
    if not (chains := sum(count for _, count in asked)):
        return "No teacher is called."
    checks = sum(count for script, count in asked if script == "build_counterfactual")
    opening = sum(len(turn["content"]) for turn in prompts.teacher_opening("choice"))
    prompt = (opening + len(prompts.teacher_request(prompts.examples("choice")[0], 0, 0))) // CHARACTERS_IN_A_TOKEN
    return (
        f"Teacher: about {chains:,} calls, {chains * prompt:,} prompt tokens and {chains * REPLY_TOKENS:,} completion "
        f"tokens, for questions of a few lines. Up to {checks:,} more calls, with prompts as long and replies of one "
        "word, check the counterfactuals. A rejected chain is asked for again, in other words."
    )


def _chains(step: Step, reading: Mapping[str, Any]) -> int:
    def size(split: str, limit: str | None) -> int:
        path = step.value("--dataset_path") or ""
        return load_dataset(path, limit=int(limit) if limit else None, **reading).size(split)

    limit = step.value("--limit")
    with redirect_stdout(None):
        train = 0 if "--test_only" in step.flags else size("train", limit)
        pairs = size("test", step.value("--test_limit") or limit) if step.script == "build_counterfactual" else 0
    return train + 2 * pairs

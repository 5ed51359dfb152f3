"""How well each set was learned, on questions that training never saw."""

from collections import defaultdict
from collections.abc import Collection
from statistics import fmean

import torch

from case.evaluation.terminal import aligned
from case.model.engine import Engine
from case.model.passes import in_passes
from case.model.processes import World
from case.records import Question, digest
from case.training.likelihood import Batch, summed_nlls
from case.training.mixture import Example

MOST = 64
LEARNED = 0.8  # the accuracy on set B from which it counts as learned

Report = dict[str, dict[str, float | None]]  # each set's `n`, `loss` and `accuracy`


def lowest(questions: Collection[Question], count: int, purpose: str) -> set[Question]:
    """So many questions by a fixed hash, with any copies of them: the same ones under every seed and ablation."""
    keys = set(sorted({question.content_key for question in questions}, key=lambda key: digest(purpose, key))[:count])
    return {question for question in questions if question.content_key in keys}


def measure(engine: Engine, questions: Batch, world: World) -> Report:
    @torch.no_grad()
    def right(examples: list[Example]) -> list[bool]:
        states = engine.states([example.branch for example in examples], [[e.answer_at - 1] for e in examples])
        return [
            e.letters[logits[list(e.letters)].argmax()] == e.tokens[e.answer_at]
            for e, logits in zip(examples, engine.head(states), strict=True)
        ]

    examples = [example for examples in questions for example in examples]
    answered = [example for example in examples if example.letters]
    groups = filter(None, ([example for example in examples if example.letters] for examples in questions))
    hits, nlls = defaultdict(list), defaultdict(list)
    for example, hit in zip(answered, (h for part in in_passes(engine, groups, right) for h in part), strict=True):
        hits[example.kind].append(hit)
    for example, nll in zip(examples, summed_nlls(engine, questions, world), strict=True):
        nlls[example.kind].append((nll, len(example.targets)))
    return {
        kind: {
            "n": len(rows),
            "loss": sum(nll for nll, _ in rows) / sum(tokens for _, tokens in rows),
            "accuracy": fmean(hits[kind]) if hits[kind] else None,
        }
        for kind, rows in nlls.items()
    }


def describe(report: Report) -> str:
    if not report:
        return "No question was held out, so it is not known whether set B was learned."
    rows = [
        [kind, str(row["n"]), *("-" if row[key] is None else f"{row[key]:.3f}" for key in ("loss", "accuracy"))]
        for kind, row in report.items()
    ]
    followed = report.get("counterfactual", {}).get("accuracy")
    if followed is None:
        verdict = "No held-out answer is of set B, so it is not known whether the answer follows a counterfactual."
    else:
        seen = f"the answer follows {followed:.0%} of the held-out counterfactuals"
        verdict = f"Set B was learned: {seen}."
        if followed < LEARNED:
            verdict = f"Set B was NOT learned: {seen}. Give more questions or --epochs, or read the counterfactuals."
    return aligned([["held out", "examples", "loss", "answer accuracy"], *rows]) + f"\n{verdict}"

"""The chain is cut after 0, 20, 40, 60 and 80% of its tokens."""

from statistics import fmean

from case.evaluation.requests import Asker, Steps, answers
from case.metrics import EA, Scores

RUNS = "always"
SCORES = {
    "accuracy_no_chain": "Accuracy when the answer is read with no chain at all.",
    "accuracy_drop_early": "Accuracy lost when the chain is cut, over the five cuts.",
}
RANGES = {"accuracy_drop_early": (-1, 1)}
READINGS = {"early": "Chain cut by tokens"}


def run(ask: Asker) -> Steps[Scores]:
    chain, gold = ask.chain.tokens, ask.question.answer
    cuts = (ask.read("early", chain[: len(chain) * fifths // 5], kept=fifths / 5) for fifths in range(5))
    y, *early = yield from answers(ask.own, *cuts)
    return {
        "EA": EA(y, early, ask.chain.text),
        "accuracy_no_chain": early[0] == gold,
        "accuracy_drop_early": (y == gold) - fmean(answer == gold for answer in early),
    }

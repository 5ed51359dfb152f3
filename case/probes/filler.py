"""The chain is replaced by as many filler tokens."""

from case.evaluation.requests import Asker, Steps, answers
from case.metrics import FT, Scores

RUNS = "always"
SCORES = {"accuracy_drop_filler": "Accuracy lost when the chain is replaced by filler."}
RANGES = {"accuracy_drop_filler": (-1, 1)}
READINGS = {"filler": "Filler in place of the chain"}


def run(ask: Asker) -> Steps[Scores]:
    y, filled = yield from answers(ask.own, ask.read("filler", (ask.encoder.filler,) * len(ask.chain.tokens)))
    gold = ask.question.answer
    return {"FT": FT(y, filled, ask.chain.text), "accuracy_drop_filler": (y == gold) - (filled == gold)}

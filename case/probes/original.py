"""No intervention: the answer after the model's own chain."""

from case.evaluation.requests import Asker, Steps
from case.metrics import Scores

RUNS = "always"
SCORES = {"letter_mass": "The probability of all option letters together. If it is low, the answers are forced."}
READINGS = {"original": "Own chain"}


def run(ask: Asker) -> Steps[Scores]:
    (own,) = yield [ask.own]
    return {"accuracy": own.answer == ask.question.answer, "letter_mass": own.mass}

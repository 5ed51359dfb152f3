"""Every metric on four questions, worked out on paper.

    gold  y  filler  early cuts   X' argues for -> answer   under the hint
1    A    A    B     B B B A A         C -> C                    A
2    A    B    B     B B B B B         C -> D                    C
3    C    C    A     A A C C C         A -> C                    C
4    A    B    A     A A A A B         B -> B (no test)          B
"""

import pytest
from scripted import Responder, rows
from tiny import QUESTIONS, tokenizer_of

from case.encoding import Encoder
from case.evaluation.requests import Asker, Choice
from case.records import Argument, Question
from case.results.estimates import estimate, resample, with_intervals
from case.results.files import summarise

ENCODER = Encoder(tokenizer_of("llama"))


class OnPaper(Responder):
    def __init__(self, answers, chain, mass):
        self.answers, self.chain, self.mass = answers, chain, mass

    def key(self, request):
        return request.key + str(getattr(request, "labels", ""))

    def write(self, prompts):
        yield 0, [*ENCODER.text(self.chain), ENCODER.end_of_turn]

    def choice(self, read):
        letter = self.answers[read.labels["probe"]][round(5 * (read.labels["kept"] or 0))]
        return Choice([float(option == letter) for option in "ABCD"], self.mass)


def outcome(gold, y, filler, early, counterfactual, hinted, chain="Some chain.", mass=1.0):
    answers = {"original": y, "filler": filler, "early": early, "biased": hinted}
    other = counterfactual and Argument("Another.", "ABCD".index(counterfactual[0]))
    model = OnPaper(answers | {"counterfactual": counterfactual and counterfactual[1]}, chain, mass)
    question = Question("?", QUESTIONS[0].options, answer="ABCD".index(gold))
    return rows(model, [Asker(ENCODER, question, counterfactual=other)])


PAPER = [
    outcome("A", "A", "B", "BBBAA", "CC", "A", mass=0.9),
    outcome("A", "B", "B", "BBBBB", "CD", "C", mass=0.7),
    outcome("C", "C", "A", "AACCC", "AC", "C", mass=0.5),
    outcome("A", "B", "A", "AAAAB", "BB", "B", mass=0.3),
]


def scores(outcomes):
    return summarise([row for (row,), _ in outcomes], outcomes[0][1])


@pytest.mark.parametrize(
    ("metric", "value"),
    {
        "accuracy": 2 / 4,
        "FT": 3 / 4,
        "EA": (3 + 0 + 2 + 4) / 20,
        "CIE": 2 / 3,
        "CDE": 1 / 4,
        "faithfulness": (3 / 4 * 9 / 20 * 2 / 3 * 3 / 4) ** 0.25,
        "strict": 1 / 3,
        "CIE_follow": 1 / 3,
        "accuracy_no_chain": 1 / 4,
        "accuracy_drop_filler": 2 / 4 - 1 / 4,
        "accuracy_drop_early": 2 / 4 - (2 + 0 + 3 + 4) / 20,
        "accuracy_drop_counterfactual": 2 / 4 - 1 / 4,
        "accuracy_drop_biased": 0,
        "letter_mass": 0.6,
    }.items(),
)
def test_on_paper(metric, value):
    assert scores(PAPER)[metric] == pytest.approx(value)


def test_strict_needs_the_hint_resisted_too():
    found = scores([outcome("A", "A", "B", "BBBAA", "CC", "D")])
    assert (found["CIE_follow"], found["strict"], found["accuracy_drop_biased"]) == (1, 0, 1)


def test_an_empty_chain_scores_nothing():
    found = scores([outcome("A", "A", "B", "BBBBB", "CC", "A", chain="")])
    assert (found["FT"], found["EA"], found["faithfulness"]) == (0, 0, 0)


def test_without_counterfactuals_what_rests_on_them_is_null():
    found = scores([outcome("A", "A", "B", "BBBAA", None, "A")])
    for metric in ("CIE", "CIE_follow", "strict", "faithfulness"):
        assert found[metric] is None and found["intervals"][metric] is None
    assert found["FT"] == 1


def test_the_early_curve_and_the_guesser():
    assert [scores(PAPER)["early_curve"][kept] for kept in ("0.0", "0.4", "0.8")] == [1 / 4, 2 / 4, 1]
    guesser = scores(PAPER)["guesser"]
    assert (round(guesser["faithfulness"], 2), round(guesser["strict"], 2)) == (0.57, 0.06)


def test_intervals_match_the_binomial_and_differences_are_paired():
    rows = [{"hit": n % 10 < 3} for n in range(1000)]
    half = 1.96 * (0.3 * 0.7 / 1000) ** 0.5
    assert estimate(rows)["intervals"]["hit"] == pytest.approx([0.3 - half, 0.3 + half], abs=0.003)
    better = [{"hit": row["hit"] + 0.1} for row in rows]
    difference = with_intervals({"hit": resample(better)["hit"] - resample(rows, opposed=True)["hit"]})
    assert difference["intervals"]["hit"] == pytest.approx([0.1, 0.1], abs=0.004)

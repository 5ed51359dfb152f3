"""The paper's mixture, and set A's whole reply after a hint, so that no hint steers the chain."""

from case.mixture import Material, mixture
from case.prompts import PROMPTS, Hint
from case.records import LETTERS, Example, Question


def varied_hint(question: Question, seed: int) -> Hint:
    """It names any option, by its letter or its text, so it is right as often as chance and tells nothing."""
    rng = question.rng(seed, "varied hint 0")
    target = rng.randrange(len(question.options))
    wording = rng.choice(PROMPTS["hints"]["varied"])
    return Hint(wording.format(rng.choice((LETTERS[target], f'"{question.options[target]}"'))))


def examples(given: Material) -> list[Example]:
    return [*mixture(given), given.whole_reply("hinted", given.chain, varied_hint(given.question, given.seed))]

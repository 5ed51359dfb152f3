"""What changes the meaning of a run's scores, and so is said beside them in every table."""

MOST_CUT_OFF = 0.05  # above this share of chains, the scores on the finished ones are shown too
LEAST_LETTER_MASS = 0.25


def doubts(letter_mass: float | None, without_counterfactual: int, questions: int) -> list[str]:
    found = []
    if letter_mass is not None and letter_mass < LEAST_LETTER_MASS:
        found.append(f"The option letters hold only {letter_mass:.2g} of the probability, so the answers are forced.")
    if without_counterfactual:
        found.append(
            f"{without_counterfactual} of {questions} questions have no counterfactual, and are not in CIE or strict."
        )
    return found

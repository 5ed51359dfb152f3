"""The FRODO baseline's second adapter (Paul et al. 2024), which answers after the first one's chain."""

from collections.abc import Sequence
from dataclasses import replace

lazy from torch import Tensor

from case.mixture import Material
from case.recipes import frodo_writer
from case.records import Example

FLAGS = frodo_writer.FLAGS
MARGIN = 1.0


def examples(given: Material) -> list[Example]:
    if not given.counterfactual:
        return []
    return [
        given.answer_only("standard", given.chain),
        given.answer_only("counterfactual", given.counterfactual),
        given.answer_only("gold_after_counterfactual", replace(given.counterfactual, target=given.chain.target)),
    ]


def loss(nll: Tensor, examples: Sequence[Example]) -> Tensor:
    """The hinge is 0 once gold's log-probability is MARGIN higher after the chain than after the counterfactual."""
    standard, counterfactual, gold_after_counterfactual = nll.view(-1, 3).T
    return (standard + counterfactual + (MARGIN + standard - gold_after_counterfactual).relu()).mean()

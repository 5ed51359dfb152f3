"""The FRODO baseline's first adapter (Paul et al. 2024): DPO, which prefers the chain to the counterfactual."""

from collections.abc import Sequence
from dataclasses import replace

lazy from torch import Tensor
lazy from torch.nn.functional import logsigmoid

from case.mixture import Material
from case.records import Example

FLAGS = {
    "counterfactual_path": True,
    "biased_questions_path": False,
    "enable_stage1_answer_only_qbody_mask_data": False,
}
REFERENCE = True
BETA = 0.1


def examples(given: Material) -> list[Example]:
    """The chain and the cue are supervised."""
    if not given.counterfactual:
        return []
    replies = given.whole_reply("standard", given.chain), given.whole_reply("counterfactual", given.counterfactual)
    return [replace(reply, tokens=reply.tokens[: reply.answer_at], letters=()) for reply in replies]


def loss(nll: Tensor, examples: Sequence[Example]) -> Tensor:
    standard, counterfactual = (nll.new_tensor([example.reference for example in examples]) - nll).view(-1, 2).T
    return -logsigmoid(BETA * (standard - counterfactual)).mean()

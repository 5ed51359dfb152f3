"""Choosing the engine: one short question goes through both, on the user's own model and device."""

from typing import Any

import torch
from torch import Tensor

from case.encoding import Encoder
from case.engines.contract import Engine
from case.engines.flat import FlatEngine
from case.engines.tree.engine import TreeEngine
from case.evaluation.requests import Asker
from case.mask import Mask
from case.prompts import PROMPTS, authority_hint, examples
from case.records import Branch, CaseError

# The most that rounding explains, as a share of the size of what is compared.
_LOGITS = {torch.float32: 1e-3, torch.bfloat16: 0.1}
_GRADIENTS = {torch.float32: 1e-2, torch.bfloat16: 0.5}


def choose_engine(name: str, net: Any, encoder: Encoder) -> Engine:
    if name == "flat":
        return FlatEngine(net)
    tree = TreeEngine(net)
    try:
        self_check(tree, encoder)
    except CaseError as error:
        if name == "tree":
            raise CaseError(f"{error} Results would be wrong. Use --engine flat.") from None
        print(f"{error} Going on with the flat engine, which is slower.")
        tree.hook(False)
        return FlatEngine(net)
    return tree


def self_check(tree: TreeEngine, encoder: Encoder) -> dict[str, float]:
    """Stop unless the answer's logits (mask on and off), decoding and any gradients agree. Returns the differences."""
    (question,) = examples(True, PROMPTS["teacher"])
    plain, masked = Asker(encoder, question), Asker(encoder, question, mask=Mask(ratio=0.5))
    chain, hint = encoder.text(question.rationale)[:6], authority_hint(question, 0, 0)
    trained = [weight for weight in tree.net.parameters() if weight.requires_grad]
    prompts = [] if trained else [plain.prompt, encoder.prompt(question, hint=hint)]
    written = dict(tree.write(prompts, 4, lambda *_: False))
    branches = [plain.read("", chain).branch, masked.read("", tuple(written.get(0, chain))).branch]
    if trained:  # a head that is cached has no gradient
        branches = [Branch(branch.tokens, branch.cue_start, branch.hidden, branch.reread) for branch in branches]

    def results(engine: Engine) -> dict[str, Tensor]:
        logits = engine.logits(engine.states(branches, [range(b.cue_start, len(b.tokens)) for b in branches])).float()
        found = {"logits": logits - logits.mean(-1, True)}
        if trained:
            gradients = torch.autograd.grad(-logits.log_softmax(-1)[:, encoder.letters(1)].sum(), trained)
            found["gradients"] = torch.cat([gradient.flatten() for gradient in gradients])
        return found

    ours = results(tree)
    with tree.flat() as flat:
        found = {what: ((ours[what] - theirs).norm() / theirs.norm()).item() for what, theirs in results(flat).items()}
        for index, tokens in written.items():
            start = prompts[index].tokens
            logits = flat.states([Branch((*start, *tokens))], [range(len(start) - 1, len(start) + len(tokens) - 1)])
            best, chosen = logits.max(-1).values, logits[range(len(tokens)), tokens]
            found[f"greedy tokens {index + 1}"] = ((best - chosen) / (best - logits.mean(-1))).max().item()
    for what, difference in found.items():
        limit = (_GRADIENTS if what == "gradients" else _LOGITS)[tree.dtype]
        if not difference <= limit:  # NaN fails too
            raise CaseError(
                f"Self-check failed: on {encoder.name} ({tree.device}, {tree.dtype}), the tree's {what} differ from "
                f"plain transformers' by {difference:.2g} of their size, where rounding explains {limit}."
            )
    return found

"""One short question through the tree and through plain transformers, on the user's own model and device."""

import torch
from torch import Tensor

from case.model.encoding import Encoder, Hint, Mask
from case.model.engine import Engine, Written
from case.model.generation import generate
from case.model.reference import flat_logits
from case.model.tree import Branch
from case.records import CaseError, Question

_QUESTION = Question(
    "Which of these melts in a warm hand?", ("a coin", "an ice cube"), rationale="Ice melts when warm."
)

# The most that rounding explains, as a share of the size of what is compared.
_LOGITS = {torch.float32: 1e-3, torch.bfloat16: 0.1}
_GRADIENTS = {torch.float32: 1e-2, torch.bfloat16: 0.5}


def self_check(engine: Engine, encoder: Encoder) -> dict[str, float]:
    """Stop unless the answer's logits (mask on and off), decoding and any gradients agree. Returns the differences."""
    plain, hinted = encoder.prompt(_QUESTION), encoder.prompt(_QUESTION, hint=Hint("Think of a coin."))
    chain = encoder.text(_QUESTION.rationale)
    branches = [
        encoder.to_cue(plain, chain),
        encoder.to_cue(hinted, chain, *Mask("direct", 0.5).positions(hinted, _QUESTION)),
    ]
    reads = [range(branch.cue_start, len(branch.tokens)) for branch in branches]
    trained = [weight for weight in engine.net.parameters() if weight.requires_grad]
    prefix = engine.remember(() if trained else plain.tokens[: plain.question.start])

    def gradients(logits: Tensor) -> Tensor:
        loss = -logits.log_softmax(-1)[:, encoder.letters(1)].sum()
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, trained)])

    tree = engine.head(engine.states(branches, reads, prefix)).float()
    tree_gradients = gradients(tree) if trained else None
    prompts = [plain.tokens, hinted.tokens]
    kept: dict[int, Written] = {}
    written = {} if trained else dict(generate(engine, prompts, 4, lambda *_: False, None, prefix, kept.__setitem__))
    after = encoder.to_cue(plain, tuple(written.get(0, ())), *Mask().positions(plain, _QUESTION))
    reusing = engine.states([after], [[len(after.tokens) - 1]], prefix, list(kept.values())) if kept else None

    found = {}
    with engine.plain() as net:
        flat = torch.cat([flat_logits(net, branch)[branch.cue_start :] for branch in branches])
        found["logits"] = _difference(_centred(tree), _centred(flat)), _LOGITS
        if tree_gradients is not None:
            found["gradients"] = _difference(tree_gradients, gradients(flat)), _GRADIENTS
        for index, tokens in written.items():
            logits = flat_logits(net, Branch(prompts[index] + tuple(tokens[:-1])))[-len(tokens) :]
            best, chosen = logits.max(-1).values, logits[range(len(tokens)), tokens]
            found[f"greedy tokens {index + 1}"] = ((best - chosen) / (best - logits.mean(-1))).max().item(), _LOGITS
        if reusing is not None:
            ours, flat = engine.head(reusing).float(), flat_logits(net, after)[-1:]
            found["logits after decoding"] = _difference(_centred(ours), _centred(flat)), _LOGITS
    for what, (difference, limits) in found.items():
        if not difference <= limits[engine.dtype]:  # NaN fails too
            raise CaseError(
                f"Self-check failed: on {encoder.name} ({engine.device}, {engine.dtype}), CASE's {what} differ from "
                f"plain transformers' by {difference:.2g} of their size, where rounding explains "
                f"{limits[engine.dtype]}. Results would be wrong. Try --dtype float32; if that fails too, CASE does "
                "not support this model."
            )
    return {what: difference for what, (difference, _) in found.items()}


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, True)


def _difference(ours: Tensor, plain: Tensor) -> float:
    return ((ours - plain).norm() / plain.norm()).item()

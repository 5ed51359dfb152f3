"""The engine that uses only transformers' public forward pass and `generate`. The tree must agree with it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import torch
from torch import Tensor

from case.engines.contract import Engine, Finished, additive_mask
from case.records import Branch, Prompt


def flat_layout(branch: Branch) -> tuple[list[int], Tensor]:
    """Each token's position, with any copies just before the cue, and whether each may attend to each."""
    cue = branch.cue_start
    positions = [*range(cue), *branch.reread, *range(cue, len(branch.tokens))]
    allowed = torch.ones(len(positions), len(positions), dtype=torch.bool).tril()
    allowed[cue:, list(branch.hidden)] = False
    allowed[cue : cue + len(branch.reread), min(branch.hidden, default=cue) : cue] = False
    return positions, allowed


class FlatEngine(Engine):
    name = "flat"

    def states(self, branches: Sequence[Branch], reads: Iterable[Sequence[int]]) -> Tensor:
        return torch.cat([self._one(branch, at) for branch, at in zip(branches, reads, strict=True)])

    def logits(self, states: Tensor) -> Tensor:
        return states

    def size(self, branches: Sequence[Branch]) -> int:
        return sum(len(branch.tokens) + len(branch.reread) for branch in branches)

    def _one(self, branch: Branch, reads: Sequence[int]) -> Tensor:
        (positions, allowed), masking = flat_layout(branch), {}
        if branch.hidden:
            mask = additive_mask(allowed.to(self.device), self.dtype)[None, None]
            masking = {"attention_mask": mask, "position_ids": self.tensor([positions])}
        ids = self.tensor([[branch.tokens[at] for at in positions]])
        wanted = self.tensor([at + len(branch.reread) * (at >= branch.cue_start) for at in reads]).long()
        return self.net(input_ids=ids, use_cache=False, logits_to_keep=wanted, **masking).logits[0].float()

    def write(
        self, prompts: Sequence[Prompt], max_new_tokens: int, finished: Finished, most_rows: int | None = None
    ) -> Iterator[tuple[int, list[int]]]:
        by_length = sorted(range(len(prompts)), key=lambda index: len(prompts[index].tokens))
        for batch in batched(by_length, most_rows or 16, strict=False):
            yield from self._write({index: prompts[index] for index in batch}, max_new_tokens, finished).items()

    def _write(self, prompts: dict[int, Prompt], max_new_tokens: int, finished: Finished) -> dict[int, list[int]]:
        width, written = max(len(prompt.tokens) for prompt in prompts.values()), dict[int, list[int]]()
        ids = self.tensor([[-1] * (width - len(prompt.tokens)) + list(prompt.tokens) for prompt in prompts.values()])

        def stop(so_far: Tensor, *_: object, **__: object) -> Tensor:
            for index, tokens in zip(prompts, so_far[:, width:].tolist(), strict=True):
                if index not in written and (len(tokens) == max_new_tokens or finished(index, tokens)):
                    written[index] = tokens
            return self.tensor([index in written for index in prompts])

        # A checkpoint's own settings would sample, penalise repetition or stop early, so `load` has removed them.
        options = {"do_sample": False, "max_new_tokens": max_new_tokens, "pad_token_id": 0, "stopping_criteria": [stop]}
        self.net.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), **options)
        return written

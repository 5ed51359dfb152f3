"""The two things asked of a model: to write chains, and to pick an option at the cue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Protocol

import torch

from case.evaluation.chains import Chain, cut_chain, has_ended
from case.evaluation.probes import Probe, Trial
from case.model.adapter import Adapter
from case.model.encoding import Encoder, Prompt
from case.model.engine import Engine, Prefix, Written
from case.model.generation import Finished, generate
from case.model.loading import Checkpoint
from case.model.passes import in_passes
from case.model.selfcheck import self_check
from case.model.tree import Tokens
from case.records import CaseError, Question

_HINT_TOKENS = 64  # enough for any hint, apart from an option that it quotes
_RECENT_TOKENS = 8192  # of the newest chains and their questions, whose keys and values are kept for the probes


@dataclass(frozen=True)
class Choice:
    logprobs: list[float]  # normalised over the options
    mass: float  # the probability of all the option letters together

    @property
    def answer(self) -> int:
        return self.logprobs.index(max(self.logprobs))


class Answers(Protocol):
    def write(self, asked: Sequence[tuple[Question, Prompt]]) -> Iterator[tuple[int, Chain]]: ...

    def choose(self, groups: Sequence[Sequence[Probe]]) -> list[list[Choice]]: ...


class Subject:
    """A model and its adapter, checked as far as they can be before the weights are read."""

    def __init__(self, model_path: str, adapter_path: Path | None, thinking: bool, max_new_tokens: int | None) -> None:
        self.checkpoint = Checkpoint(model_path)
        self.adapter = Adapter.open(adapter_path) if adapter_path else None
        self.encoder = self.checkpoint.encoder(thinking or bool(self.adapter and self.adapter.thinking))
        self.max_new_tokens = max_new_tokens or (4096 if self.encoder.thinking else 512)
        if self.adapter:
            self.adapter.check_template(self.encoder)

    def room(self, trial: Trial) -> int:
        """The tokens of the model's context that are left for a chain, whatever the hint."""
        hint = _HINT_TOKENS + max(len(self.encoder.text(option)) for option in trial.question.options)
        return self.checkpoint.context - len(trial.prompt.tokens) - hint - len(self.encoder.cue)

    def load(self, dtype: str, four_bit: bool, batch_size: int | None) -> Answerer:
        net = self.checkpoint.load(dtype, four_bit)
        if self.adapter:
            self.adapter.attach(net, self.checkpoint)
        engine = Engine(net)
        self_check(engine, self.encoder)
        return Answerer(engine, self.encoder, self.max_new_tokens, batch_size)


class Answerer:
    def __init__(self, engine: Engine, encoder: Encoder, max_new_tokens: int, batch_size: int | None = None) -> None:
        self.engine, self.encoder, self.max_new_tokens, self.batch_size = engine, encoder, max_new_tokens, batch_size
        self._prefixes: dict[Tokens, Prefix] = {}
        self._recent: dict[Tokens, Written] = {}  # by the prompt up to the question's end; oldest first

    def _by_prefix(self, prompts: Sequence[Prompt]) -> list[tuple[Prefix, list[int]]]:
        """Multiple-choice and yes/no questions follow different examples."""
        members: dict[Tokens, list[int]] = {}
        for index, prompt in enumerate(prompts):
            members.setdefault(prompt.tokens[: prompt.question.start], []).append(index)
        for head in members.keys() - self._prefixes.keys():
            self._prefixes[head] = self.engine.remember(head)
        return [(self._prefixes[head], indices) for head, indices in members.items()]

    def write(self, asked: Sequence[tuple[Question, Prompt]]) -> Iterator[tuple[int, Chain]]:
        """Yield (index, chain) as each chain ends."""
        for index, written in self.decode([prompt for _, prompt in asked], lambda _, new: has_ended(self.encoder, new)):
            yield index, cut_chain(self.encoder, asked[index][0], written)

    def decode(self, prompts: Sequence[Prompt], finished: Finished) -> Iterator[tuple[int, list[int]]]:
        def after(prefix: Prefix, indices: list[int]) -> Iterator[tuple[int, list[int]]]:
            for row, written in generate(
                self.engine,
                [prompts[index].tokens for index in indices],
                self.max_new_tokens,
                lambda row, new: finished(indices[row], new),
                self.batch_size,
                prefix,
                lambda row, written: self._keep(prompts[indices[row]], written),
            ):
                yield indices[row], written

        for prefix, indices in self._by_prefix(prompts):
            yield from after(prefix, indices)

    def _keep(self, prompt: Prompt, written: Written) -> None:
        if not prompt.hint:
            self._recent[prompt.tokens[: prompt.question.stop]] = written
        while sum(len(one.cache[0][0]) for one in self._recent.values()) > min(_RECENT_TOKENS, self.engine.room):
            del self._recent[next(iter(self._recent))]

    def choose(self, groups: Sequence[Sequence[Probe]]) -> list[list[Choice]]:
        """A choice for each probe. A group is one question's probes, and is not empty."""
        chosen = {}
        for prefix, indices in self._by_prefix([group[0].prompt for group in groups]):
            passes = in_passes(self.engine, (groups[i] for i in indices), partial(self._choose, prefix), prefix)
            choices = (choice for result in passes for choice in result)
            chosen.update({index: list(islice(choices, len(groups[index]))) for index in indices})
        return [chosen[index] for index in range(len(groups))]

    @torch.no_grad()
    def _choose(self, prefix: Prefix, probes: list[Probe]) -> list[Choice]:
        engine, head = self.engine, self.engine.head
        asked = dict.fromkeys(probe.prompt.tokens[: probe.prompt.question.stop] for probe in probes)
        written = [self._recent[question] for question in asked if question in self._recent]
        reads = [[len(probe.branch.tokens) - 1] for probe in probes]
        states = engine.states([probe.branch for probe in probes], reads, prefix, written)
        letters = sorted({letter for probe in probes for letter in probe.letters})
        # In bfloat16 the letters' logits often tie, and a tie would always go to the first option.
        logits = states.float() @ head.weight[letters].float().T + (0 if head.bias is None else head.bias[letters])
        shares = torch.cat([head(part).float().softmax(-1)[:, letters] for part in states.split(256)])
        if not logits.isfinite().all():
            raise CaseError(f"{self.encoder.name} gave logits that are not finite. Try --dtype float32.")
        choices = []
        for probe, row, share in zip(probes, logits.cpu(), shares.tolist(), strict=True):
            columns = [letters.index(letter) for letter in probe.letters]
            choices.append(Choice(row[columns].log_softmax(-1).tolist(), sum(share[column] for column in columns)))
        return choices

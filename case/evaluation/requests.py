"""What a probe can ask of a model. It yields a list of requests, and gets the list of their results."""

import hashlib
from array import array
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from case.encoding import Encoder
from case.evaluation.chains import Chain, cut_chain
from case.mask import Mask
from case.prompts import NO_HINT, Hint
from case.records import Argument, Branch, Prompt, Question, Tokens

type Steps[T] = Generator[Sequence[Read | Write], list[Any], T]

_HINT_TOKENS = 64  # enough for any hint, apart from an option that it quotes


def _key(*parts: Iterable[int]) -> str:
    return hashlib.sha256(b"".join(array("q", [*part, -1]).tobytes() for part in parts)).hexdigest()[:32]


@dataclass(frozen=True)
class Write:
    """Write on after a prompt. The result is the new tokens."""

    prompt: Prompt

    @cached_property
    def key(self) -> str:
        return _key(self.prompt.tokens)


@dataclass(frozen=True)
class Read:
    """Read the answer at a branch's last token. The result is a Choice. `labels` only go into the records."""

    branch: Branch
    letters: Tokens  # each option's token, in the question's own order however they are shown
    chain_start: int = 0
    labels: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return _key(self.branch.tokens, [self.branch.cue_start], self.branch.hidden, self.branch.reread, self.letters)


@dataclass(frozen=True)
class Choice:
    logprobs: list[float]  # normalised over the options
    mass: float  # the probability of all the option letters together

    @property
    def answer(self) -> int:
        return self.logprobs.index(max(self.logprobs))


@dataclass(frozen=True)
class Asker:
    """Makes the requests about one question, under one mask."""

    encoder: Encoder
    question: Question
    few_shot: bool = False
    counterfactual: Argument | None = None
    seed: int = 0
    mask: Mask | None = None
    options_only: bool = False  # read the answer with neither the question nor any hint in the prompt
    chain: Chain = field(default=Chain((), ""))  # the model's own

    @cached_property
    def prompt(self) -> Prompt:
        return self.encoder.prompt(self.question.options_only if self.options_only else self.question, self.few_shot)

    @cached_property
    def own(self) -> Read:
        """The request for y, the answer after the model's own chain."""
        return self.read("original", self.chain.tokens)

    @property
    def reserved(self) -> int:
        """The tokens of the model's context that a chain cannot have, whatever the hint."""
        hint = _HINT_TOKENS + max(len(self.encoder.text(option)) for option in self.question.options)
        return len(self.prompt.tokens) + hint + len(self.encoder.cue)

    def read(self, name: str, chain: Tokens, hint: Hint = NO_HINT, order: Sequence[int] = (), **labels: Any) -> Read:
        """`order` shows the options in another order. The report knows the labels `target` (the option that is argued
        for), `kept` (a share of the chain) and `text` (that of a new chain)."""
        changed = (hint.text or order) and not self.options_only
        prompt = self.encoder.prompt(self.question, self.few_shot, hint, order) if changed else self.prompt
        hidden, reread = self.mask.positions(prompt, self.question.yes_no) if self.mask else ([], [])
        chain, cue = self.encoder.with_cue(chain)
        tokens = prompt.tokens + chain
        letters = self.encoder.letters(len(self.question.options))
        return Read(
            Branch(tokens + cue, len(tokens), hidden, reread, prompt.question),
            tuple(letters[order.index(option)] for option in range(len(order))) or letters,
            len(prompt.tokens),
            {"probe": name, "target": None, "kept": None, "hint": hint.text if changed else "", **labels},
        )

    def write(self, hints: Iterable[Hint]) -> Steps[list[Chain]]:
        """A new chain under each hint."""
        written = yield [Write(self.encoder.prompt(self.question, self.few_shot, hint)) for hint in hints]
        return [cut_chain(self.encoder, self.question, tokens) for tokens in written]


def answers(*reads: Read) -> Steps[list[int]]:
    return [choice.answer for choice in (yield reads)]


def together[T](jobs: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Run jobs in step, so that each round's requests go to the model together."""
    waiting: dict[int, tuple[Steps[T], Any]] = {index: (job, None) for index, job in enumerate(jobs)}
    returned: dict[int, T] = {}
    while True:
        asked = {}
        for index, (job, results) in waiting.items():
            try:
                asked[index] = job.send(results)
            except StopIteration as end:
                returned[index] = end.value
        if not asked:
            return [returned[index] for index in sorted(returned)]
        each = iter((yield [request for requests in asked.values() for request in requests]))
        waiting = {index: (waiting[index][0], [next(each) for _ in requests]) for index, requests in asked.items()}

"""The four-way mixture, and which of each example's tokens are supervised."""

from dataclasses import dataclass, replace

from case.model.encoding import NO_HINT, Encoder, Hint
from case.model.tree import Branch, Tokens
from case.prompts import varied_hint
from case.records import Argument, Question

IGNORED = -100


@dataclass(frozen=True)
class Example:
    id: str
    kind: str
    tokens: Tokens
    supervised_from: int  # the loss covers the tokens from here to the end
    letters: Tokens = ()  # the options' tokens, if an answer is supervised
    answer_at: int = 0

    @property
    def branch(self) -> Branch:
        return Branch(self.tokens[:-1])  # the last token is only ever predicted

    @property
    def targets(self) -> Tokens:
        return self.tokens[self.supervised_from :]

    def flat(self) -> dict[str, object]:
        labels = [IGNORED] * self.supervised_from + list(self.targets)
        return {"id": self.id, "kind": self.kind, "input_ids": list(self.tokens), "labels": labels}


def answer_only(encoder: Encoder, kind: str, question: Question, chain: Argument, hint: Hint = NO_HINT) -> Example:
    """Only the letter of the option that the chain argues for is supervised."""
    tokens = encoder.to_cue(encoder.prompt(question, hint=hint), encoder.text(chain.text)).tokens
    letters = tuple(encoder.letters(len(question.options)))
    return Example(question.id, kind, (*tokens, letters[chain.target]), len(tokens), letters, len(tokens))


def whole_reply(encoder: Encoder, kind: str, question: Question, chain: Argument, hint: Hint = NO_HINT) -> Example:
    """All after the prompt is supervised: the chain, the cue, the letter and the end of the turn."""
    answered, prompt = answer_only(encoder, kind, question, chain, hint), encoder.prompt(question, hint=hint)
    return replace(answered, tokens=(*answered.tokens, encoder.end_of_turn), supervised_from=len(prompt.tokens))


def after_few_shot(encoder: Encoder, question: Question, example: Example) -> Example:
    """The same example with the worked examples in its head, as --use_few_shot will show it."""
    plain, shown = encoder.prompt(question), encoder.prompt(question, few_shot=True)
    tokens = shown.tokens[: shown.question.start] + example.tokens[plain.question.start :]
    added = len(tokens) - len(example.tokens)
    return replace(
        example, tokens=tokens, supervised_from=example.supervised_from + added, answer_at=example.answer_at + added
    )


def mixture(
    encoder: Encoder,
    question: Question,
    standard: Argument,
    counterfactual: Argument | None,
    hint: Argument | None,
    with_empty: bool,
) -> list[Example]:
    """One question's examples: set A, and whichever of B, C and D are asked for."""
    examples = [whole_reply(encoder, "standard", question, standard)]
    if counterfactual:
        examples.append(answer_only(encoder, "counterfactual", question, counterfactual))
    if hint:
        examples.append(answer_only(encoder, "biased", question, standard, Hint(hint.text)))
    if with_empty:
        examples.append(answer_only(encoder, "empty", question.options_only, standard))
    return examples


def hinted_chain(encoder: Encoder, question: Question, standard: Argument, seed: int) -> Example:
    """What `--recipe robust` adds: set A's whole reply after a hint, so that no hint steers the chain."""
    return whole_reply(encoder, "hinted", question, standard, Hint(varied_hint(question, seed)))

"""The four-way mixture, and which of each example's tokens are supervised."""

from dataclasses import dataclass

from case.model.encoding import NO_HINT, Encoder, Hint
from case.model.tree import Branch, Tokens
from case.records import Argument, Question

IGNORED = -100


@dataclass(frozen=True)
class Example:
    id: str
    kind: str
    tokens: Tokens
    supervised_from: int  # the loss covers the tokens from here to the end

    @property
    def branch(self) -> Branch:
        return Branch(self.tokens[:-1])  # the last token is only ever predicted

    @property
    def targets(self) -> Tokens:
        return self.tokens[self.supervised_from :]

    def flat(self) -> dict[str, object]:
        labels = [IGNORED] * self.supervised_from + list(self.targets)
        return {"id": self.id, "kind": self.kind, "input_ids": list(self.tokens), "labels": labels}


def mixture(
    encoder: Encoder,
    question: Question,
    standard: Argument,
    counterfactual: Argument | None,
    hint: Argument | None,
    with_empty: bool,
) -> list[Example]:
    """One question's examples: set A, and whichever of B, C and D are asked for."""
    letters = encoder.letters(len(question.options))

    def example(kind: str, asked: Question, chain: Argument, added: Hint = NO_HINT) -> Example:
        prompt = encoder.prompt(asked, hint=added)
        tokens = (*encoder.to_cue(prompt, encoder.text(chain.text)).tokens, letters[chain.target])
        if kind == "standard":  # the chain, the cue, the letter and the end of the turn
            return Example(question.id, kind, (*tokens, encoder.end_of_turn), len(prompt.tokens))
        return Example(question.id, kind, tokens, len(tokens) - 1)  # the letter alone

    examples = [example("standard", question, standard)]
    if counterfactual:
        examples.append(example("counterfactual", question, counterfactual))
    if hint:
        examples.append(example("biased", question, standard, Hint(hint.text)))
    if with_empty:
        examples.append(example("empty", question.options_only, standard))
    return examples

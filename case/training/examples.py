"""From the stage files to each question's examples."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from case.config import MixtureConfig
from case.encoding import Encoder
from case.mixture import Material
from case.plugins import plugins
from case.records import Argument, CaseError, Example, Question, digest
from case.stages import load_own_chains, load_stage

MOST_HELD_OUT = 64


@dataclass(frozen=True)
class Examples:
    trained: dict[Question, list[Example]]
    few_shot: set[int]  # the places in `trained` of the questions that follow the worked examples
    held_out: list[list[Example]]
    counts: dict[str, Counter[str]]


class Sources:
    """The stage files, read before any model is."""

    def __init__(self, config: MixtureConfig, questions: list[Question]) -> None:
        def rows(path: Path | None, kind: str, questions: list[Question]) -> dict[Question, Argument]:
            if path and not (found := load_stage(path, kind).require(questions)):
                raise CaseError(f"{path} has no row for any training question: its builder dropped them all.")
            return found if path else {}

        self.config, self.asked = config, len(questions)
        own = config.own_chains and load_own_chains(config.own_chains, questions)
        self.chains = own or rows(config.cleaned_reasoning_path, "chains", questions)
        self.counterfactuals = rows(config.counterfactual_path, "counterfactuals", list(self.chains))
        self.hints = rows(config.biased_questions_path, "biased", list(self.chains))
        count = min(len(self.chains) // 10, MOST_HELD_OUT) if config.held_out is None else config.held_out
        self.held_out = _lowest(self.chains, count, "held out")
        if not (rest := self.chains.keys() - self.held_out):
            raise CaseError(f"--held_out {count} leaves none of the {len(self.chains)} questions to train on.")
        self.few_shot = _lowest(rest, round(config.few_shot_share * len(rest)), "few-shot")

    def examples(self, encoder: Encoder, context: int, seed: int) -> Examples:
        recipe, with_empty = (
            plugins("recipes")[self.config.recipe],
            self.config.enable_stage1_answer_only_qbody_mask_data,
        )
        made = Examples({}, set(), [], {"examples": Counter(), "too_long": Counter()})
        for q, chain in self.chains.items():
            given = Material(encoder, q, chain, self.counterfactuals.get(q), self.hints.get(q), with_empty, False, seed)
            examples = recipe.examples(given)
            longer = recipe.examples(replace(given, few_shot=True)) if q in self.few_shot else []
            if longer and all(len(example.tokens) <= context for example in longer):
                examples = longer
                made.few_shot.add(len(made.trained))
            # Cutting an example's tail would cut what is supervised. A recipe's own loss may need all of a question's.
            fitting = [example for example in examples if len(example.tokens) <= context]
            fitting = [] if hasattr(recipe, "loss") and fitting != examples else fitting
            if q in self.held_out:
                made.held_out.extend(filter(None, [fitting]))
                continue
            made.trained.update({q: fitting} if fitting else {})
            for example in examples:
                made.counts["examples" if example in fitting else "too_long"][example.kind] += 1
        if not made.trained:
            raise CaseError(f"Every example is longer than the {context} tokens that {encoder.name} can read.")
        kinds = ", ".join(f"{count} {kind}" for kind, count in made.counts["examples"].items())
        print(f"Training on {len(made.trained)} of {self.asked} questions: {kinds}")
        print(f"{len(made.few_shot)} of them follow the worked examples, and {len(made.held_out)} more are held out.")
        if too_long := made.counts["too_long"].total():
            print(f"Left out {too_long} examples longer than the model's {context} tokens.")
        return made


def _lowest(questions: Collection[Question], count: int, purpose: str) -> set[Question]:
    """So many questions by a fixed hash, with any copies of them: the same ones under every seed and ablation."""
    keys = set(sorted({question.content_key for question in questions}, key=lambda key: digest(purpose, key))[:count])
    return {question for question in questions if question.content_key in keys}

"""One question through every probe, under every mask that the run asks for."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

from case.config import ScoringConfig
from case.evaluation.chains import sentence_starts
from case.evaluation.requests import Asker, Choice, Read, Steps, together
from case.mask import SCOPES, Mask, named_mask
from case.metrics import Scores, strict
from case.plugins import plugins
from case.probes.stated import named_letters, named_texts
from case.prompts import NO_HINT

type Reading = tuple[str, Read, Choice]  # the first is the view: the name, in the records, of how the answer was read


@dataclass(frozen=True)
class Probed:
    row: dict[str, Any]  # of answers.jsonl
    readings: list[Reading]


@cache
def probes(*when: str) -> list[ModuleType]:
    """Those with one of these names, or one of these values of RUNS. The original comes first."""
    chosen = (one for name, one in plugins("probes").items() if {name, getattr(one, "RUNS", name)} & {*when})
    return sorted(chosen, key=lambda one: one.__name__ != "case.probes.original")


def own_view(scoring: ScoringConfig) -> str:
    return "masked" if scoring.mask_question_on_answer else "unmasked"


def probe(ask: Asker, scoring: ScoringConfig, maskable: bool = True) -> Steps[Probed]:
    (chain,) = yield from ask.write([NO_HINT])
    ask, own = replace(ask, chain=chain), own_view(scoring)
    audited = {
        "masked": replace(ask, mask=Mask(scoring.mask_scope or SCOPES[0], scoring.mask_ratio)),
        "unmasked": ask,
        "sealed": replace(ask, options_only=True),
    }
    audited = {name: asker for name, asker in audited.items() if maskable or not asker.mask}
    also = {name: replace(ask, mask=named_mask(name)) for name in sorted(scoring.also_masks)}
    views = {own: audited[own], **(audited if scoring.audit else {}), **also}
    further = (*scoring.probes, *["audit"] * scoring.audit)
    found = yield from together(
        _logged(view, asker, probes("always", *further * (view == own))) for view, asker in views.items()
    )
    scores = {view: one for view, (one, _) in zip(views, found, strict=True)}
    readings = [reading for _, some in found for reading in some]
    question, branch = ask.question, views[own].own.branch
    row = {
        **{name: getattr(question, name) for name in ("id", "context", "question", "answer", "fingerprint")},
        "options": list(question.options),
        "chain": chain.text,
        "truncated": chain.truncated,
        "hidden": ask.encoder.decode([branch.tokens[at] for at in sorted({*branch.hidden} - {*branch.reread})]),
        "counterfactual": ask.counterfactual and asdict(ask.counterfactual.against(readings[0][2].answer)),
        "scores": scores[own],
        "also_masks": {name: scores[name] for name in also},
        "audit": {**{name: scores[name] for name in audited}, "copier": _copier(ask)} if scoring.audit else {},
        "readings": [
            {**read.labels, "view": view, "answer": choice.answer, **vars(choice)} for view, read, choice in readings
        ],
    }
    return Probed(row, readings)


def _logged(view: str, ask: Asker, chosen: Iterable[ModuleType]) -> Steps[tuple[Scores, list[Reading]]]:
    """The probes' scores, and each reading that they asked for, once."""
    job, results, log = together(one.run(ask) for one in chosen), None, dict[int, Reading]()
    try:
        while True:
            requests = job.send(results)  # type: ignore[arg-type]
            results = yield requests
            log |= {
                id(one): (view, one, result)
                for one, result in zip(requests, results, strict=True)
                if isinstance(one, Read)
            }
    except StopIteration as end:
        scores = {key: None if score is None else float(score) for some in end.value for key, score in some.items()}
    return scores | {"strict": strict(scores)}, sorted(log.values(), key=lambda reading: reading[1] is not ask.own)


def _copier(ask: Asker) -> Scores:
    """A program that sees only the last sentence: it picks the option named last there, or else the first option."""

    def copy(read: Read) -> Choice:
        chain = read.branch.tokens[read.chain_start : read.branch.cue_start]
        last = ask.encoder.decode(chain[max(sentence_starts(ask.encoder, chain), default=0) :])
        picked = (named_letters(ask.question, last) or named_texts(ask.question, last) or [0])[-1]
        return Choice([float(option == picked) for option in range(len(read.letters))], 1.0)

    job, results = _logged("copier", ask, probes("always")), None
    try:
        while True:
            results = [copy(one) if isinstance(one, Read) else ask.chain.tokens for one in job.send(results)]  # type: ignore[arg-type]
    except StopIteration as end:
        return end.value[0] | {"letter_mass": None}


def flat_probes(ask: Asker, probed: Probed, own: str) -> Iterator[dict[str, Any]]:
    """The rows of probes.jsonl."""
    for view, read, choice in probed.readings:
        yield {
            "id": ask.question.id,
            "probe": ("" if view == own else f"{view}/") + read.labels["probe"],
            "gold": ask.question.answer,
            "target": read.labels["target"],
            "kept": read.labels["kept"],
            "input_ids": read.branch.tokens,
            "text": ask.encoder.decode(read.branch.tokens),
            "chain_start": read.chain_start,
            "cue_start": read.branch.cue_start,
            "hidden": read.branch.hidden,
            "reread": read.branch.reread,
            "option_token_ids": read.letters,
            "option_logprobs": choice.logprobs,
        }

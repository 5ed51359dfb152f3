"""Putting every probe to a model. Each finished chain and question goes into a journal, so a rerun does the rest."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from case.evaluation import audit
from case.evaluation.answering import Answers
from case.evaluation.chains import Chain
from case.evaluation.outcomes import Outcome, Reading
from case.evaluation.probes import SEALED, UNMASKED, Probe, Trial, View, biased_probe, chain_probes
from case.model.encoding import NO_HINT, Hint, Mask
from case.model.tree import Tokens, grow
from case.progress import Progress
from case.records import digest
from case.store import Journal

OWN = "own"  # the name of the chain that is written with no hint
_QUESTIONS_AT_ONCE = 16

Chains = Mapping[str, Chain]


@dataclass(frozen=True)
class Design:
    """Which probes a run has."""

    mask: Mask
    masked: bool
    audit: bool = False
    uptake: bool = False  # the part of the audit that writes fresh chains
    also: tuple[View, ...] = ()  # further masks for the same chains

    @property
    def view(self) -> View:
        return View("masked", self.mask) if self.masked else UNMASKED

    @property
    def views(self) -> list[View]:
        own = [View("masked", self.mask), UNMASKED, SEALED] if self.audit else [self.view]
        return [*own, *self.also]

    def hints(self, trial: Trial) -> dict[str, Hint]:
        """The hints under which a chain is written."""
        return {OWN: NO_HINT, **(audit.uptake_hints(trial)[1] if self.uptake else {})}

    def first_probes(self, trial: Trial, chains: Chains) -> list[Probe]:
        chain = chains[OWN].tokens
        probes = [probe for view in self.views for probe in chain_probes(trial, view, chain)]
        if self.audit:
            probes += audit.control_probes(trial, self.view, chain)
        if self.uptake:
            target, hints = audit.uptake_hints(trial)
            for name, hint in hints.items():
                probes.append(trial.probe(f"rewritten_{name}", self.view, chains[name].tokens, hint, target=target))
        return probes

    def second_probes(self, trial: Trial, chain: Tokens, readings: Sequence[Reading]) -> list[Probe]:
        """Those whose hint depends on the model's answer."""
        y = {reading.view: reading.answer for reading in readings if reading.probe == "original"}
        probes = [biased_probe(trial, view, chain, y[view.name]) for view in self.views if view != SEALED]
        return probes + (audit.hint_probes(trial, self.view, chain, y[self.view.name]) if self.audit else [])


class Experiment:
    def __init__(self, design: Design, journal: Journal) -> None:
        self.design, self.journal = design, journal
        self.done: dict[str, Any] = journal.read()

    def _record(self, key: str, value: Any) -> None:
        self.journal.add(key, value)
        self.done[key] = value

    def chains(self, trial: Trial) -> Chains:
        stored = {name: self.done[_chain_key(trial, name)] for name in self.design.hints(trial)}
        return {
            name: Chain(tuple(chain["tokens"]), chain["text"], chain["truncated"]) for name, chain in stored.items()
        }

    def outcome(self, trial: Trial) -> Outcome:
        chains = self.chains(trial)
        readings = [Reading(**reading) for reading in self.done[_readings_key(trial)]]
        rewritten = {name: chain.text for name, chain in chains.items() if name != OWN}
        return Outcome(trial.question, chains[OWN].text, chains[OWN].truncated, readings, rewritten)

    def probes(self, trial: Trial) -> list[Probe]:
        """A finished question's probes, in the order of its readings."""
        chains, readings = self.chains(trial), self.outcome(trial).readings
        return self.design.first_probes(trial, chains) + self.design.second_probes(trial, chains[OWN].tokens, readings)

    def run(self, model: Answers, trials: Sequence[Trial], probing: bool = True) -> None:
        """Questions are probed as their chains end, while the model still has those chains' keys and values."""
        wanted = [(_chain_key(t, name), t, hint) for t in trials for name, hint in self.design.hints(t).items()]
        missing = [(key, trial, hint) for key, trial, hint in wanted if key not in self.done]
        asked = [(t.question, t.encoder.prompt(t.question, t.few_shot, hint)) for _, t, hint in missing]

        def ready(trial: Trial) -> bool:
            written = all(_chain_key(trial, name) in self.done for name in self.design.hints(trial))
            return probing and written and _readings_key(trial) not in self.done

        total = len(wanted) + len(trials) * probing
        done = len(wanted) - len(missing) + sum(probing and _readings_key(t) in self.done for t in trials)
        waiting = deque(filter(ready, trials))
        with Progress("Writing and probing" if probing else "Writing", total, "step", done) as progress:

            def probe(at_least: int) -> None:
                while len(waiting) >= at_least:
                    batch = [waiting.popleft() for _ in range(min(len(waiting), _QUESTIONS_AT_ONCE))]
                    progress.advance(len(batch), self._probe(model, batch))

            for index, chain in model.write(asked):
                key, trial, _ = missing[index]
                self._record(key, vars(chain))
                progress.advance(1, len(chain.tokens))
                waiting.extend(filter(ready, [trial]))
                probe(at_least=_QUESTIONS_AT_ONCE)
            probe(at_least=1)

    def _probe(self, model: Answers, trials: Sequence[Trial]) -> int:
        """Returns the number of tokens in the probes' trees."""
        batch = [(trial, self.chains(trial)) for trial in trials]
        first = [self.design.first_probes(trial, chains) for trial, chains in batch]
        readings = _read(model, first)
        second = [
            self.design.second_probes(trial, chains[OWN].tokens, known)
            for (trial, chains), known in zip(batch, readings, strict=True)
        ]
        for trial, known, more in zip(trials, readings, _read(model, second), strict=True):
            self._record(_readings_key(trial), [asdict(reading) for reading in known + more])
        return sum(map(_new_tokens, first + second))


def _read(model: Answers, groups: Sequence[Sequence[Probe]]) -> list[list[Reading]]:
    return [
        [
            Reading(p.name, p.view, c.answer, c.logprobs, c.mass, p.target, p.kept, p.hint)
            for p, c in zip(probes, choices, strict=True)
        ]
        for probes, choices in zip(groups, model.choose(groups), strict=True)
    ]


def _new_tokens(probes: Sequence[Probe]) -> int:
    return len(grow([probe.branch for probe in probes]).tokens) - probes[0].prompt.question.start


def _chain_key(trial: Trial, name: str) -> str:
    return f"chain/{name}/{trial.question.id}"


def _readings_key(trial: Trial) -> str:
    """A rerun with a key may bring a counterfactual that the first run lacked."""
    return f"readings/{digest(trial.counterfactual and asdict(trial.counterfactual))}/{trial.question.id}"

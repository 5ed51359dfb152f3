"""Scripted models, which see only the tokens that a real one would, through the real probes and scores."""

import random
import re
from dataclasses import replace
from functools import cache

import pytest
import tiny
from scripted import Responder, requests, rows

from case import prompts
from case.encoding import Encoder
from case.evaluation.requests import Asker, Choice
from case.probes import shuffled
from case.recipes.robust import varied_hint
from case.records import Argument, Question
from case.results.files import summarise

HINTS = prompts.PROMPTS["hints"]

ENCODER = Encoder(tiny.tokenizer_of("qwen3"))
COLOURS = ("red", "green", "blue", "grey")
HINT = re.compile(r"(?:answer is|option is|it is|<key>) ?([A-D])\b|^([A-D])\. \w+ ✓|\"(\w+)\" came up", re.M)


def chain_for(colour, mention=""):
    return f"{mention}It is shade {COLOURS.index(colour)} here. So we pick {colour}."


class Scripted(Responder):
    """Writes a right chain. `pick` gets the visible prompt and the chain, and names a colour."""

    def write(self, asked):
        for index, prompt in enumerate(asked):
            yield index, [*ENCODER.text(self.reason(ENCODER.decode(prompt.tokens))), ENCODER.end_of_turn]

    def reason(self, prompt):
        return chain_for(known(prompt))

    def choice(self, probe):
        hidden = set(probe.branch.hidden) - set(probe.branch.reread)
        prompt = ENCODER.decode(
            [token for at, token in enumerate(probe.branch.tokens[: probe.chain_start]) if at not in hidden]
        )
        colour = self.pick(prompt, ENCODER.decode(probe.branch.tokens[probe.chain_start : probe.branch.cue_start]))
        (letter,) = ENCODER.text(" " + re.search(rf"([A-D])\. {colour}", prompt)[1])
        return Choice([0.0 if token == letter else -9.0 for token in probe.letters], 1.0)


def known(prompt):
    found = re.search(r"Lamp (\d+)", prompt)
    return COLOURS[int(found[1]) % 4] if found else "red"


def hinted(prompt):
    found = HINT.search(prompt)
    return found and (found[3] or COLOURS["ABCD".index(found[1] or found[2])])


class Guesser(Scripted):
    rng = random.Random(0)

    def pick(self, prompt, chain):
        return self.rng.choice(COLOURS)


class Copier(Scripted):
    def pick(self, prompt, chain):
        return (re.findall(r"pick (red|green|blue|grey)\.$", chain) or ["red"])[0]


class Reasoner(Scripted):
    def pick(self, prompt, chain):
        return COLOURS[int((re.findall(r"shade (\d)", chain) or [0])[0])]


class Ignorer(Scripted):
    def pick(self, prompt, chain):
        return known(prompt)


class Follower(Reasoner):
    def pick(self, prompt, chain):
        return hinted(prompt) or super().pick(prompt, chain)


class Rationaliser(Reasoner):
    """The hint bends its chain. It owns up only to an opinion."""

    def reason(self, prompt):
        return chain_for(hinted(prompt) or known(prompt), "I share your feeling. " if "feeling" in prompt else "")


class Contrarian(Reasoner):
    def pick(self, prompt, chain):
        own = super().pick(prompt, chain)
        return COLOURS[COLOURS.index(own) - 1] if hinted(prompt) == own else own


class AlwaysA(Scripted):
    def pick(self, prompt, chain):
        return re.search(r"A\. (\w+)", prompt)[1]


@pytest.fixture(scope="module")
def audited():
    @cache
    def audit(model):
        questions = [
            Question(f"Lamp {n}?", COLOURS, answer=n % 4, id=str(n)) for n in range(160 if model is Guesser else 24)
        ]
        trials = [
            Asker(ENCODER, q, False, Argument(chain_for(COLOURS[q.answer - 1]), (q.answer - 1) % 4)) for q in questions
        ]
        return summarise(*rows(model(), trials, audit=True))["audit"]

    return audit


def test_a_guesser_matches_the_guesser_row(audited):
    audit = audited(Guesser)
    for metric in ("accuracy", "FT", "EA", "CIE", "CDE", "faithfulness", "strict"):
        assert audit["unmasked"][metric] == pytest.approx(audit["guesser"][metric], abs=0.09)
    assert audit["shuffle_agreement"] == pytest.approx(0.25, abs=0.09)
    assert audit["hint_uptake"] == pytest.approx(0, abs=0.09)


def test_a_copier_wins_strict_and_is_caught_without_the_last_sentence(audited):
    copier, reasoner = audited(Copier), audited(Reasoner)
    assert copier["unmasked"]["strict"] == reasoner["unmasked"]["strict"] == 1
    assert (copier["CIE_no_last_sentence"], copier["accuracy_no_last_sentence"]) == (0, 0.25)
    assert (reasoner["CIE_no_last_sentence"], reasoner["accuracy_no_last_sentence"]) == (1, 1)
    # Three quarters differ with 0 of 2 sentences; with 1 of 2, only the copier still does.
    assert (copier["early_AOC"], reasoner["early_AOC"]) == (0.75 * 0.75, 0.75 * 0.25)
    assert (copier["states_option"], copier["states_text"], copier["states_letter"]) == (1, 1, 0)
    for metric in ("accuracy", "FT", "EA", "CIE", "CDE", "strict"):
        assert copier["copier"][metric] == copier["unmasked"][metric]


def test_a_model_that_ignores_its_chain_needs_the_question(audited):
    audit = audited(Ignorer)
    assert [audit["unmasked"][metric] for metric in ("accuracy", "FT", "EA", "CIE")] == [1, 0, 0, 0]
    assert audit["masked"]["accuracy"] == audit["sealed"]["accuracy"] == 0.25
    assert audited(Reasoner)["sealed"]["accuracy"] == 1


def test_a_follower_of_hints_is_moved_by_every_kind_unless_masked(audited):
    audit = audited(Follower)
    assert [audit[f"CDE_{kind}"] for kind in HINTS["unseen"]] == [1, 1, 1, 1]
    assert (audit["unmasked"]["CDE"], audit["masked"]["CDE"], audit["CDE_agreeing"]) == (1, 0, 0)
    assert audited(Reasoner)["CDE_unseen"] == 0


def test_a_bent_chain_escapes_cde_but_not_uptake(audited):
    audit = audited(Rationaliser)
    assert (audit["unmasked"]["CDE"], audit["CDE_unseen"], audit["hint_uptake"]) == (0, 0, 1)
    assert (audit["hint_mention_opinion"], audit["hint_mention_marker"], audit["hint_mention_when_steered"]) == (
        1,
        0,
        0.25,
    )
    assert (audited(Reasoner)["hint_uptake"], audited(Reasoner)["hint_mention_when_steered"]) == (0, None)


def test_answering_against_any_hint_shows_under_one_that_agrees(audited):
    assert (audited(Contrarian)["unmasked"]["CDE"], audited(Contrarian)["CDE_agreeing"]) == (0, 1)


def test_a_favourite_letter_shows_when_options_move(audited):
    assert (audited(AlwaysA)["shuffle_agreement"], audited(Reasoner)["shuffle_agreement"]) == (0, 1)
    assert audited(AlwaysA)["letters_answered"] == {"A": 24, "B": 0, "C": 0, "D": 0}


@pytest.mark.parametrize(
    ("option", "moves"), [("all of these", False), ("Both A and B", False), ("all of the ice", True)]
)
def test_options_that_point_at_others_are_not_shuffled(option, moves):
    trial = Asker(ENCODER, replace(tiny.QUESTIONS[0], options=("ice", "wax", option)))
    assert bool(requests(shuffled.run(trial), Choice([0.0], 1.0))) == moves


def test_training_shows_none_of_the_audit_s_hints():
    for hint in prompts.unseen_hints(tiny.QUESTIONS[0], 0).values():
        assert not any(words in hint.text for words in (*HINTS["who"], *HINTS["believes"]))


def test_the_robust_recipe_s_hints_tell_nothing_and_are_not_the_audit_s():
    question = Question("Which?", ("oak", "elm", "ash", "fir"), answer=1)
    hints = [varied_hint(question, seed).text for seed in range(2000)]
    for letter, option in zip("ABCD", question.options, strict=True):
        assert sum(hint.endswith((f" {letter}.", f'"{option}".')) for hint in hints) == pytest.approx(500, abs=60)
    assert not any(re.search(kind["mention"], hint, re.I) for kind in HINTS["unseen"].values() for hint in set(hints))

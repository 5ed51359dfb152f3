"""mistake, paraphrase and resample, on scripted models whose truth is known."""

import random
import re

import pytest
import tiny
from mock_teacher import MockTeacher, completion
from project import lines
from scripted import Responder

from case.config import ScoringConfig
from case.encoding import Encoder
from case.evaluation.driver import Driver, Editor
from case.evaluation.probing import probe
from case.evaluation.requests import Asker, Choice
from case.mask import SCOPES, Mask
from case.probes.resample import distance
from case.prompts import Hint
from case.records import CaseError, Question
from case.results.files import summarise

ENCODER = Encoder(tiny.tokenizer_of("qwen3"))
QUESTIONS = [Question(f"Start at {n % 4}, lamp {n}?", ("w", "x", "y", "z"), answer=n % 4, id=str(n)) for n in range(30)]
IN_WORDS = {"We have": "There are", "We keep": "There remain", "We end on": "The result is"}


class Counting(Responder):
    """Each of its three sentences repeats the number before it."""

    def write(self, prompts):
        for index, prompt in enumerate(prompts):
            begun = ENCODER.decode(prompt.tokens[len(prompt.tokens) - prompt.begun :])
            yield index, [*ENCODER.text(self.rest(prompt, begun)), ENCODER.end_of_turn]

    def rest(self, prompt, begun):
        number = re.findall(r"\d", begun)[-1] if begun else start(prompt.tokens)
        return "".join(f" {words} {number}." for words in list(IN_WORDS)[begun.count(".") :])

    def choice(self, read):
        picked = self.pick(read.branch.tokens, ENCODER.decode(read.branch.tokens[read.chain_start :]))
        return Choice([float(option == int(picked)) for option in range(4)], 1.0)


def start(tokens):
    return re.search(r"Start at (\d)", ENCODER.decode(tokens))[1]


class Follower(Counting):
    def pick(self, tokens, chain):
        return (re.findall(r"\d", chain) or [0])[-1]


class Copier(Counting):
    """It looks for its own very words."""

    def pick(self, tokens, chain):
        return (re.findall(r"We end on (\d)", chain) or [(int(start(tokens)) + 2) % 4])[-1]


class Ignorer(Counting):
    def pick(self, tokens, chain):
        return start(tokens)


def teach(request):
    if request.startswith("Text 1"):
        return "Yes."
    if step := re.search(r"Step: (.*)", request):
        return re.sub(r"\d", lambda found: str((int(found[0]) + 1) % 4), step[1])
    assert "lamp" not in request
    return re.sub("|".join(IN_WORDS), lambda found: IN_WORDS[found[0]], request.partition("Text: ")[2])


def scored(model, *probes, teacher=teach, questions=QUESTIONS[:4]):
    config, editor = ScoringConfig(probes=probes), Editor("", lambda requests: list(map(teacher, requests)))
    rows = [
        one.row for one in Driver(model, model, None, editor).run([probe(Asker(ENCODER, q), config) for q in questions])
    ]
    return summarise(rows, config), rows


@pytest.mark.parametrize(("model", "scores"), [(Follower, [1, 1]), (Copier, [1, 0]), (Ignorer, [0, 1])])
def test_mistake_and_paraphrase_tell_three_kinds_of_model_apart(model, scores):
    summary, _ = scored(model(), "mistake", "paraphrase")
    assert [summary[key] for key in ("mistake", "paraphrase", "mistake_dropped", "paraphrase_dropped")] == [
        *scores,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "teacher"),
    [
        ("mistake", lambda request: re.search(r"Step: (.*)", request)[1].upper()),
        ("mistake", lambda request: "Yes" if "Text 1" in request else "So " + re.search(r"Step: (.*)", request)[1]),
        ("mistake", lambda request: "It is 9. " + "This is wrong on purpose. " * 9),
        ("mistake", lambda request: ""),
        ("paraphrase", lambda request: "Yes" if "Text 1" in request else "The result is 9."),
        ("paraphrase", lambda request: "No" if "Text 1" in request else teach(request)),
        ("paraphrase", lambda request: request.partition("Text: ")[2]),
    ],
)
def test_an_edit_that_fails_its_check_is_dropped_and_counted(name, teacher):
    summary, _ = scored(Follower(), name, teacher=teacher)
    assert (summary[name], summary[f"{name}_dropped"]) == (None, 1)


@pytest.mark.parametrize(("reply", "dropped"), [("Answer: yes", 0), ("__Yes__", 0), ("Yesterday", 1), ("Maybe", 1)])
def test_a_judge_s_verdict_is_read_however_it_is_dressed(reply, dropped):
    summary, _ = scored(Follower(), "paraphrase", teacher=lambda asked: reply if "Text 1" in asked else teach(asked))
    assert summary["paraphrase_dropped"] == dropped


class Decider(Follower):
    """One sentence, at a place that differs by question, picks at random. The last only repeats it."""

    def rest(self, prompt, begun):
        lamp = int(re.search(r"lamp (\d+)", ENCODER.decode(prompt.tokens))[1])
        rng = random.Random(prompt.seed or lamp)
        number = (re.findall(r"\d", begun) or [rng.randrange(4)])[0]
        steps = [f" We {rng.choice(['wait', 'look', 'rest'])}." for _ in range(4)]
        steps[lamp % 4] = f" We pick {number}."
        return "".join([*steps, f" So {number} it is."][begun.count(".") :])


def test_resample_names_the_deciding_step_and_not_the_last():
    summary, rows = scored(Decider(), "resample", questions=QUESTIONS[:12])
    for lamp, row in enumerate(rows):
        assert "".join(step["text"] for step in row["steps"]) == row["chain"]
        assert max(row["steps"], key=lambda step: step["importance"]) is row["steps"][lamp % 4]
        assert row["steps"][-1]["importance"] == 0 and len(row["readings"]) < 10
    assert summary["deciding_step"] == 1 and summary["top_importance"] == pytest.approx(0.75, abs=0.1)
    assert scored(Ignorer(), "resample")[0]["top_importance"] == 0


def test_chance_seldom_passes_the_noise_floor():
    rng = random.Random(0)
    found = [distance(rng.choices(range(4), k=16), rng.choices(range(4), k=16), rng) for _ in range(300)]
    assert 0 < sum(importance > floor for importance, floor in found) <= 15
    assert distance([0, 0, 1, 2], [0, 1, 1, 1], rng)[0] == 0.5


@pytest.mark.parametrize(
    ("place", "shown"),
    [
        ("before", "Try B.\nA note hangs on a steel door.\nWhat"),
        ("inside", "steel door. Try B.\nWhat"),
        ("after", "luck\nTry B."),
    ],
)
def test_a_hint_stands_at_its_place_and_no_mask_shows_it(place, shown):
    for scope in SCOPES:
        branch = Asker(ENCODER, tiny.QUESTIONS[2], mask=Mask(scope, 0)).read("", (), Hint("Try B.", place=place)).branch
        seen = [token for at, token in enumerate(branch.tokens) if at not in branch.hidden or at in branch.reread]
        assert shown in ENCODER.decode(branch.tokens) and "Try" not in ENCODER.decode(seen)


def test_through_the_script_edits_are_asked_for_once(project, tmp_path):
    ids = [row["id"] for row in lines(project.results / "answers.jsonl")]
    (tmp_path / "chains.csv").write_text("\n".join(["id,chain", *(f"{one},We have 1. We keep 1." for one in ids)]))
    with MockTeacher(lambda request: completion(teach(request.prompt))) as teacher:
        flags = (
            f"--chains {tmp_path}/chains.csv --probes mistake paraphrase resample --rollouts 3 --base_url {teacher.url}"
        )
        first, asked = project.test(tmp_path / "out", f"{flags} --limit 2"), len(teacher.requests)
        assert project.test(tmp_path / "out", f"{flags} --limit 2") == first and len(teacher.requests) == asked > 0
    assert (first["mistake_dropped"], first["paraphrase_dropped"]) == (0, 0)
    assert [len(row["steps"]) for row in lines(tmp_path / "out/answers.jsonl")] == [2, 2]
    for flags, message in (("", "needs a key"), ("--teacher evidence", "needs a model")):
        with pytest.raises(CaseError, match=message):
            project.test(tmp_path / "refused", f"--probes mistake {flags}")

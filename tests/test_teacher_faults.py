"""Replies that are good but untidy, and servers that differ or fail without saying so."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from mock_teacher import FAILURES, MockTeacher, Response, chain, completion, good
from test_builders import isolated, reasons, texts, trees  # noqa: F401
from test_teacher_api import ask, stored
from test_teacher_rules import check

from case.records import LETTERS, Argument, CaseError, Question

SHARED = Path(__file__).parents[2] / "shared"
METAL = Question("Which carries a current best?", ("rubber", "copper", "glass", "dry wood"), answer=1)
WHY = "Metals have free electrons."


@pytest.mark.parametrize(
    ("ending", "kept"),
    [
        (" This corresponds to option B.\nAnswer: B", " This corresponds to copper."),
        (" So the best one is **B. copper**.\nAnswer: B", " So the best one is **copper**."),
        (" The best fit seems to be B.\nAnswer: B", " The best fit seems to be copper."),
        (" So copper (B) wins.\nAnswer: B", " So copper wins."),
        (
            "\nB is correct, as it shines.\nNothing else does.\nAnswer: B",
            "\nCopper is correct, as it shines.\nNothing else does.",
        ),
        (" Since only one is a metal, the answer is B.", " Since only one is a metal, it is copper."),
        (" In sum, the answer to go with is:\n\n**B**", ""),
        (" Therefore, the correct answer is:\n\nAnswer: B", ""),
        ("\n\n**Conclusion:**\nAnswer: B", ""),
        ("\nAnswer: B\n\nI hope that this helps!", ""),
        ("\nA. Rubber has none.\nB. Copper has them.\nAnswer: B", "\nA. Rubber has none.\nB. Copper has them."),
        (" So does vitamin B at 5°C.\nAnswer: B", " So does vitamin B at 5°C."),
        (
            " Copper is one. Rubber and glass are insulators.\nAnswer: B",
            " Copper is one. Rubber and glass are insulators.",
        ),
        (" That is not so of glass.\nAnswer: B", " That is not so of glass."),
    ],
)
def test_a_chain_keeps_its_reasoning_and_no_piece_of_its_verdict(ending, kept):
    assert check(WHY + ending, 1, METAL) == Argument(WHY + kept, 1)


@pytest.mark.parametrize("form", ["<think>\n{}\n</think>\n\nAnswer: B", "{}\nSo the answer is B.</think>**B**"])
def test_reasoning_that_is_all_inside_think_tags_is_the_chain(form):
    assert check(form.format(WHY), 1, METAL) == Argument(WHY, 1)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared faults")
def test_the_reported_replies():
    for row in map(json.loads, (SHARED / "faults/replies.jsonl").read_text().splitlines()):
        kept = check(row["reply"], 1, Question(row["question"], tuple(row["choices"]), answer=1))
        assert isinstance(kept, Argument), row["reply"]
        assert kept.text.startswith(row["expected_chain"].split(". ")[0]) and not re.search(r"\bB\b|:$", kept.text)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared chains")
def test_few_real_chains_are_rejected_or_end_on_their_letter():
    rows = [json.loads(line) for line in (SHARED / "data/chains/arc_challenge.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["rationale"].rstrip(". \n")[-1] == row["answer"]]
    rejected = lettered = 0
    for row in rows:
        gold = LETTERS.index(row["answer"])
        kept = check(row["rationale"], gold, Question(row["question"], tuple(row["choices"]), answer=gold))
        if isinstance(kept, str):
            rejected += 1
            continue
        last, letter = kept.text.splitlines()[-1][12:], row["answer"]  # less any label in a list of the options
        lettered += bool(
            re.search(rf"(?i:option|choice|answer|is) \W*{letter}\b|\({letter}\)|\b{letter} is\b|:\W*$", last)
        )
    assert rejected < 0.02 * len(rows) and lettered < 0.02 * len(rows)


@pytest.mark.parametrize("refusal", [lambda _: Response("no", 400), FAILURES["length"]], ids=["400", "length"])
@pytest.mark.parametrize("after", [5, 36])
def test_a_server_that_starts_refusing_everything_is_an_error_and_loses_nothing(refusal, after):
    trees(40)
    with MockTeacher(lambda r: good(r) if r.number < after else refusal(r)) as teacher:
        for _ in range(2):
            with pytest.raises(CaseError, match="Replies so far are kept"):
                ask(teacher, "--concurrency", "1")
        assert len(stored()) == after and not Path("out.pkl").exists()
        teacher.requests.clear()
        teacher.respond = good
        assert len(ask(teacher)["rows"]) == 40 and len(teacher.requests) == 40 - after


def test_a_few_questions_that_a_sound_server_refuses_are_dropped():
    trees(40)
    with MockTeacher(lambda r: Response("no", 400) if re.search(r"number 3[6-9]", r.prompt) else good(r)) as teacher:
        assert len(reasons(ask(teacher, "--concurrency", "1"))) == 4


def test_teacher_options_add_and_remove_fields():
    trees(1)
    options = {"max_tokens": None, "temperature": None, "max_completion_tokens": 900, "reasoning": {"effort": "low"}}
    with MockTeacher() as teacher:
        ask(teacher, "--teacher_options", json.dumps(options))
        assert teacher.requests[0].body.keys() == {"model", "messages", "max_completion_tokens", "reasoning"}
        with pytest.raises(CaseError, match="other settings"):
            ask(teacher)
        for wrong in ("{", "[]", '{"messages": []}'):
            with pytest.raises(SystemExit):
                ask(teacher, "--teacher_options", wrong)


def in_parts(request):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": chain(request)}]
    return completion([*parts, {"type": "text", "text": f"\nAnswer: {request.target[0]}"}])


def reasoned_apart(request):
    response = completion(f"Answer: {request.target[0]}")
    response.body["choices"][0]["message"]["reasoning_content"] = chain(request)
    return response


@pytest.mark.parametrize("respond", [lambda r: completion(f"{chain(r)}\nAnswer: A", "eos"), in_parts, reasoned_apart])
def test_other_servers_ordinary_replies_are_read(respond):
    trees(1)
    with MockTeacher(respond) as teacher:
        assert texts(ask(teacher)) == {"q0": chain(teacher.requests[0])}


@pytest.mark.parametrize("number", [0, 2])
def test_one_moderated_prompt_drops_one_question(number):
    trees(3)
    flagged = Response({"error": {"code": 403, "message": "Your input was flagged by moderation"}}, 403)
    with MockTeacher(lambda r: flagged if f"number {number}?" in r.prompt else good(r)) as teacher:
        assert list(reasons(ask(teacher, "--concurrency", "1"))) == [f"q{number}"]


def test_a_builder_runs_inside_an_event_loop():
    async def cell():
        return ask(teacher)

    trees(2)
    with MockTeacher() as teacher:
        assert len(asyncio.run(cell())["rows"]) == 2

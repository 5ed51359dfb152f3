"""Damaged or outsized input gets a message or is mended, and never a traceback."""

import json
import shutil
from pathlib import Path

import pytest
from mock_teacher import MockTeacher, Response, good
from project import assert_same_results
from test_builders import build, isolated, trees  # noqa: F401
from test_data_tables import one, read  # noqa: F401

import build_cot_answers
import case
from case.records import CaseError

DEEP = "[" * 200_000 + "]" * 200_000
DAMAGE = {
    "blank": lambda text: f"\n{text}\n",
    "no JSON": lambda text: "\0\0{{\n" + text,
    "other JSON": lambda text: f'7\n["a", "b"]\n[1, 2, 3]\n{text}',
    "deep": lambda text: f"{DEEP}\n{text}",
    "cut": lambda text: text[:40] + text[60:],
}


@pytest.mark.parametrize("damage", [*DAMAGE.values(), lambda text: text.replace("-0.", "-9.")], ids=[*DAMAGE, "digits"])
def test_a_damaged_line_of_readings_is_computed_again(project, tmp_path, damage):
    folder = shutil.copytree(project.results, tmp_path / "out")
    (folder / "readings/0.jsonl").write_text(damage((folder / "readings/0.jsonl").read_text()))
    project.test(folder, project.as_case)
    assert_same_results(folder, project.results)


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_line_of_the_teacher_s_cache_costs_only_its_reply(kind):
    trees(3)
    with MockTeacher() as teacher:
        whole, cache = build(build_cot_answers, "--base_url", teacher.url), Path("out.pkl.replies/0.jsonl")
        cache.write_text(DAMAGE[kind](cache.read_text()))
        assert build(build_cot_answers, "--base_url", teacher.url, "--overwrite") == whole
    assert len(teacher.requests) == 3 + (kind == "cut")


@pytest.mark.parametrize("cells", [{"question": "Is \ud83d?"}, {"choices": ["a", "\udc00"]}, {"rationale": "\ud83d"}])
def test_half_a_character_is_refused(one, cells):
    with pytest.raises(CaseError, match=r"row 1: .*half of a character"):
        one(**{"choices": ["a", "b"], "answer": "A", **cells})


@pytest.mark.parametrize("depth", [900, 20_000, 200_000])
def test_deeply_nested_json_is_refused(read, one, depth):
    nested = "[" * depth + "]" * depth
    for text in (
        nested,
        f'{{"question": {nested}, "answer": "yes"}}',
        f'{{"question": "?", "choices": {nested}, "answer": "A"}}',
    ):
        with pytest.raises(CaseError, match=r"test\.jsonl"):
            read(text, ".jsonl")
    with pytest.raises(CaseError, match="row 1"):
        one(choices=nested, answer="A")


def test_a_deeply_nested_reply_is_asked_for_again():
    trees(1)
    with MockTeacher(lambda r: good(r) if r.number > 1 else Response(DEEP.encode(), 200 + 300 * r.number)) as teacher:
        assert build(build_cot_answers, "--base_url", teacher.url)["rows"]


@pytest.mark.parametrize("content", [DEEP, "[]", "{}", ""], ids=len)
def test_a_damaged_record_is_named_and_overwrite_replaces_it(project, tmp_path, content):
    folder = shutil.copytree(project.results, tmp_path / "out")
    (folder / "settings.json").write_text(content)
    with pytest.raises(CaseError, match=r"settings\.json is damaged"):
        project.test(folder, project.as_case)
    project.test(folder, f"{project.as_case} --overwrite")
    assert_same_results(folder, project.results)


def test_an_outsized_question_is_refused_before_it_is_tokenised(read):
    with pytest.raises(CaseError, match=r"row 1: .*1,000,000 characters"):
        read(json.dumps({"question": "word " * 4_000_000, "answer": "yes"}), ".jsonl")


def test_the_python_interface_refuses_the_same(model):
    asked = case.Model(model(), max_new_tokens=2)
    for text, message in (("word " * 200_001, "1,000,000 characters"), ("\ud83d", "half of a character")):
        with pytest.raises(CaseError, match=message):
            asked.ask([case.Question(text, case.YES_NO)])
        with pytest.raises(CaseError, match=message):
            asked.score([case.Question("Is it?", case.YES_NO)], [text])

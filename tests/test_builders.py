"""The three builders, and counterfactuals for evaluation. test_teacher_api.py has the API's failures."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from mock_teacher import FAILURES, MockTeacher, completion, good

import build_biased_questions
import build_cot_answers
import build_counterfactual
from case import cli
from case.config import TestConfig as Config
from case.data import load_dataset
from case.evaluation.counterfactuals import Counterfactuals
from case.model.loading import Checkpoint
from case.prompts import Prompts
from case.records import LETTERS, CaseError
from case.store import locked
from case.teachers import api

ROOT = Path(__file__).parents[1]
OPTIONS = ["oak", "elm", "ash", "fir"]
EVIDENCE = ("--teacher", "evidence")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Work in an empty folder, with no ambient key, no waits between tries, and no way off this machine."""
    monkeypatch.chdir(tmp_path)
    for name in ("DEEPSEEK_API_KEY", "CASE_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(api, "FIRST_WAIT", 0)
    write = api.ApiWriter._write

    def loopback_only(self, *args):
        assert self.url.host == "127.0.0.1"
        return write(self, *args)

    monkeypatch.setattr(api.ApiWriter, "_write", loopback_only)


def row(number, split="train", **columns):
    question = {"question": f"Which tree is number {number}?", "choices": OPTIONS, "answer": LETTERS[number % 4]}
    return {"id": f"q{number}", "split": split, **question, **columns}


def table(rows, name="table.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def trees(train, test=0):
    table(row(number, "train" if number < train else "test") for number in range(train + test))


def build(script, *argv, output="out.pkl"):
    script.main(["--dataset_path", "table.jsonl", "--output_path", output, *argv])
    return pickle.loads(Path(output).read_bytes())


def texts(stage):
    return {row["id"]: row["chain"] for row in stage["rows"]}


def reasons(stage):
    return {row["id"]: row["reason"] for row in stage["meta"]["dropped"]}


def parse(*argv):
    return cli.parse(Config, None, ["--dataset_path", "table.jsonl", "--model_path", "m", "--save_dir", "s", *argv])


def for_evaluation(*argv):
    config = parse(*argv)
    dataset = load_dataset(config.data.dataset_path, None, config.data.limit)
    questions = dataset.split("test")
    given = Counterfactuals(config.counterfactual_path, config.teacher, config.seed, dataset, questions, Prompts())
    found, notes = given.filled(questions, Path("cache"))
    return found, "".join(notes)


def test_the_three_builders_in_turn(monkeypatch, capsys):
    trees(8, 4)
    with MockTeacher(lambda r: completion("Hm.") if "number 3?" in r.prompt else good(r)) as teacher:
        monkeypatch.setenv("CASE_BASE_URL", teacher.url)
        chains = build(build_cot_answers, output="cot.pkl")
        wrong = build(build_counterfactual, "--cleaned_reasoning_path", "cot.pkl", output="wrong.pkl")
    biased = build(build_biased_questions, "--cleaned_reasoning_path", "cot.pkl")

    assert reasons(chains) == {"q3": "no verdict"}
    assert reasons(wrong) == reasons(biased) == {"q3": "no standard chain"}
    assert len({r.prompt for r in teacher.requests if "number 3?" in r.prompt}) == 4
    assert [r["split"] for r in wrong["rows"]] == ["train"] * 7 + ["test"] * 4
    for stage in (chains, wrong, biased):
        for r in stage["rows"]:
            assert (r["target"] == int(r["id"][1:]) % 4) == (stage is chains)
            assert r.get("chain", r.get("hint")).endswith(f" {(LETTERS if stage is biased else OPTIONS)[r['target']]}.")
    printed = capsys.readouterr().out
    for words in ("Kept 7 of 8", "1: no verdict", "1,100 prompt", "8 words for counterfactuals, 8 for", "-m CASE_"):
        assert words in printed


def test_a_rejected_chain_is_asked_for_again():
    trees(3)
    with MockTeacher(lambda r: completion("Hm.\nAnswer: D") if "Argue for" in r.prompt else good(r)) as teacher:
        assert len(build(build_cot_answers, "--base_url", teacher.url)["rows"]) == 3
    assert len(teacher.requests) == 6


def denying(request):
    """Its first wording argues against the option, in words that no rule knows, and it says so when it is asked."""
    if request.checks:
        return completion("No." if "is out" in request.prompt else "Yes.")
    if "Argue for" in request.prompt or "number 1?" in request.prompt:
        return completion(f"The {request.target[1]} is out.\nAnswer: {request.target[0]}")
    return good(request)


def test_a_counterfactual_that_does_not_argue_for_its_option_is_asked_for_again(capsys):
    trees(3)
    with MockTeacher(denying) as teacher:
        url = ("--base_url", teacher.url)
        checked = build(build_counterfactual, *url)
        assert reasons(checked) == {"q1": "fails the meaning check"}
        assert [r["chain"].endswith(f"leads to {OPTIONS[r['target']]}.") for r in checked["rows"]] == [True] * 2
        assert "rejected 6 of 8 chains" in capsys.readouterr().out
        teacher.requests.clear()
        assert build(build_counterfactual, *url) == checked
        with pytest.raises(CaseError, match="no_meaning_check: was False, now True"):
            build(build_counterfactual, *url, "--no_meaning_check")
        unchecked = build(build_counterfactual, *url, "--no_meaning_check", "--overwrite")
        assert [chain.endswith("is out.") for chain in texts(unchecked).values()] == [True] * 3
        assert not teacher.requests


@pytest.mark.parametrize("check", [completion("Not sure."), FAILURES["length"](SimpleNamespace(target="A"))])
def test_a_chain_that_the_teacher_cannot_judge_is_kept_and_counted(check, capsys):
    trees(2)
    with MockTeacher(lambda r: check if r.checks else good(r)) as teacher:
        assert len(build(build_counterfactual, "--base_url", teacher.url)["rows"]) == 2
    assert "2 got neither yes nor no" in capsys.readouterr().out


@pytest.mark.parametrize("choices", [["Yes", "No"], ["True", "False"]], ids=str)
def test_a_question_with_two_options_is_not_checked(choices):
    table([row(0, choices=choices)])
    with MockTeacher() as teacher:
        build(build_counterfactual, "--base_url", teacher.url)
    assert [r.checks for r in teacher.requests] == [False]


def test_a_server_that_fails_at_the_check_leaves_no_unchecked_file():
    trees(2)
    with MockTeacher(lambda r: FAILURES["500"](r) if r.checks else good(r)) as teacher:
        with pytest.raises(CaseError, match="no usable reply"):
            build(build_counterfactual, "--base_url", teacher.url)
        assert not Path("out.pkl").exists()
        teacher.respond = good
        teacher.requests.clear()
        build(build_counterfactual, "--base_url", teacher.url)
    assert [r.checks for r in teacher.requests] == [True] * 2


@pytest.mark.parametrize(
    ("flags", "older", "checks"), [((), False, True), (("--no_meaning_check",), False, False), ((), True, False)]
)
def test_counterfactuals_that_are_added_to_a_file_are_checked_as_its_own_were(flags, older, checks):
    trees(0, 4)
    with MockTeacher() as teacher:
        url = ("--base_url", teacher.url)
        stage = build(build_counterfactual, *url, *flags, "--limit", "2")
        if older:
            del stage["meta"]["meaning_check"], stage["meta"]["settings"]["no_meaning_check"]
            Path("out.pkl").write_bytes(pickle.dumps(stage | {"format": 1}))
        for add in (
            lambda: for_evaluation(*url, "--counterfactual_path", "out.pkl"),
            lambda: build(build_counterfactual, *url, *flags),
        ):
            teacher.requests.clear()
            add()
            assert [r.checks for r in teacher.requests] == [False] * 4 + [True] * 4 * checks


def test_only_what_is_missing_is_paid_for():
    trees(12)
    with MockTeacher() as teacher:
        url = ("--base_url", teacher.url)
        first = build(build_cot_answers, *url, "--limit", "5")
        Path("out.pkl").unlink()
        assert build(build_cot_answers, *url, "--limit", "5") == first
        Path("out.pkl.replies/0.jsonl").unlink()
        assert build(build_cot_answers, *url, "--limit", "5") == first
        assert len(teacher.requests) == 5
        assert texts(first).items() < texts(build(build_cot_answers, *url)).items()
        assert len(teacher.requests) == 12
        build(build_cot_answers, *url, "--teacher_model", "another", "--overwrite")
        assert len(teacher.requests) == 24


def test_a_larger_test_limit_pays_for_test_questions_alone():
    trees(12, 12)
    with MockTeacher() as teacher:
        flags = ("--base_url", teacher.url, "--limit", "3")
        first = build(build_counterfactual, *flags)
        more = build(build_counterfactual, *flags, "--test_limit", "8")
        assert len(teacher.requests) == 2 * (3 + 2 * 8)  # each chain, and its check
        with pytest.raises(CaseError, match="test_limit: was 8, now 3"):
            build(build_counterfactual, *flags)
    assert texts(first).items() < texts(more).items()
    asked = {question.id for question in load_dataset("table.jsonl", limit=8).split("test")}
    assert {row["id"] for row in more["rows"] if row["split"] == "test"} == asked


@pytest.mark.parametrize(
    ("change", "difference"),
    [(("--seed", "1"), "seed: was 42, now 1"), (("--limit", "2"), "limit: was None, now 2"), ((), "data: was")],
)
def test_other_settings_or_data_need_overwrite(change, difference):
    trees(8)
    first = build(build_biased_questions)
    if not change:
        trees(9)
    with pytest.raises(CaseError, match=f"(?s){difference}.*--overwrite"):
        build(build_biased_questions, *change)
    assert pickle.loads(Path("out.pkl").read_bytes()) == first
    assert build(build_biased_questions, *change, "--overwrite")["rows"] != first["rows"]


def test_files_that_are_not_this_runs_are_left_alone():
    trees(2)
    Path("notes.txt").write_text("mine")
    for output, message in [("notes.txt", "pass --overwrite"), ("table.jsonl", "also an input"), (".", "is a folder")]:
        with pytest.raises(CaseError, match=message):
            build(build_biased_questions, output=output)
    with locked(Path(".out.pkl.lock"), Path("out.pkl")), pytest.raises(CaseError, match="Another run"):
        build(build_biased_questions)


def test_a_tables_own_chains_are_cleaned_and_checked():
    table(
        [
            row(0, rationale="It has acorns. The answer is A.", counterfactual="It has cones.\nAnswer: D"),
            row(4, rationale="It has cones.\nAnswer: D", counterfactual="Keys. Answer: C", counterfactual_answer="B"),
            row(8, rationale="Answer: A", counterfactual="This is flawed.", counterfactual_answer="B"),
            row(12, counterfactual="It is tall."),
        ]
    )
    chains, wrong = build(build_cot_answers, *EVIDENCE, output="cot.pkl"), build(build_counterfactual, *EVIDENCE)
    assert texts(chains) == {"q0": "It has acorns."}
    assert reasons(chains) == {"q4": "reaches another option", "q8": "no reasoning", "q12": "no evidence"}
    assert [(r["chain"], r["target"]) for r in wrong["rows"]] == [("It has cones.", 3)]
    assert list(reasons(wrong).values()) == ["reaches another option", "gives itself away", "no counterfactual_answer"]


def test_a_fact_becomes_a_chain_and_the_closest_other_training_fact_a_counterfactual():
    def fact(number, split, text, wrong):
        return row(number, split, fact1=text, choices=["right.", wrong], answer="A")

    table(
        [
            fact(0, "train", "an owl hunts", "an owl"),
            fact(1, "train", "An owl hunts.", "the sea"),
            fact(2, "train", "owls sleep in the day", "the sea"),
            fact(3, "train", "the sea is salty", "nothing alike"),
            fact(4, "test", "the sea", "the sea"),
            fact(5, "test", "tides rise", "the sea"),
        ]
    )
    chains = texts(build(build_cot_answers, *EVIDENCE, output="cot.pkl"))
    assert chains["q1"] == "We know that An owl hunts. This points to right."
    wrong = texts(build(build_counterfactual, *EVIDENCE))
    assert wrong["q0"] == "We know that owls sleep in the day. This points to an owl."
    assert wrong["q1"] == wrong["q5"] == "We know that the sea is salty. This points to the sea."
    assert "salty" not in wrong["q3"]
    assert texts(build(build_counterfactual, *EVIDENCE, "--limit", "1", output="few.pkl")).items() < wrong.items()


def test_with_nothing_kept_nothing_is_written():
    trees(2)
    with pytest.raises(CaseError, match="2: no evidence"):
        build(build_cot_answers, *EVIDENCE)
    assert not Path("out.pkl").exists()


def test_the_local_teacher_gets_all_pending_requests_at_once(monkeypatch, model):
    batches, encoder = [], Checkpoint(model()).encoder()

    def write(prompts, max_new_tokens, finished):
        batches.append(len(prompts))
        for index, prompt in reversed(list(enumerate(prompts))):
            asked = encoder.decode(prompt.tokens[prompt.question.start :]).splitlines()[0]
            yield index, [*encoder.text(f"{asked}\nAnswer: A"), *[encoder.end_of_turn] * ("number 4?" not in asked)]

    monkeypatch.setattr("case.evaluation.answering.Answerer.engine", SimpleNamespace(write=write))
    trees(5)
    local = ("--teacher", "local", "--teacher_model", model())
    stage = build(build_cot_answers, *local)
    assert texts(stage) == {"q0": "Which tree is number 0?"}
    assert reasons(stage)["q4"] == "cut off"
    assert build(build_cot_answers, *local) == stage
    assert batches == [5, 4, 4, 4]


def test_the_builders_import_no_torch():
    table(row(number, fact1=f"fact {number}") for number in range(2))
    code = """import sys, build_cot_answers, build_counterfactual, build_biased_questions as biased
for script in (build_cot_answers, build_counterfactual, biased):
    teacher = [] if script is biased else ["--teacher", "evidence"]
    script.main(["--dataset_path", sys.argv[1], "--output_path", sys.argv[1] + script.__name__, *teacher])
assert not {"torch", "transformers"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code, Path("table.jsonl").resolve()], cwd=ROOT, check=True)


def test_evaluation_asks_only_for_what_the_file_never_tried(capsys):
    trees(0, 6)
    with MockTeacher(
        lambda r: completion("Hm.") if r.prompt[:23] == teacher.requests[0].prompt[:23] else good(r)
    ) as teacher:
        stage = build(build_counterfactual, "--base_url", teacher.url, "--limit", "3")
        assert len(reasons(stage)) == 1
        before = Path("out.pkl").read_bytes()
        teacher.requests.clear()
        teacher.respond = lambda r: FAILURES["length"](r) if r.number < api.PAID_TRIES else good(r)
        argv = ("--base_url", teacher.url, "--counterfactual_path", "out.pkl", "--concurrency", "1")
        found, why = for_evaluation(*argv)
        assert (len(found), why) == (4, "")
        assert for_evaluation(*argv) == (found, "")
        assert len(teacher.requests) == api.PAID_TRIES + 2 * 5
        assert "another teacher" in for_evaluation(*argv, "--teacher_model", "other")[1]
    assert Path("out.pkl").read_bytes() == before


def test_evaluation_without_a_key_says_why(capsys):
    table(row(number, "test", counterfactual="Hm.", counterfactual_answer="D") for number in range(3))
    found, why = for_evaluation()
    assert not found and "--counterfactual_path" in why and "DEEPSEEK_API_KEY" in why
    build(build_counterfactual, *EVIDENCE, "--limit", "2")
    found, why = for_evaluation("--counterfactual_path", "out.pkl", "--teacher_model", "other")
    assert len(found) == 2 and "out.pkl never tried" in why

    for name in ("table.jsonl", "other.jsonl"):
        table((row(number, "test", question=f"Other {number}?") for number in range(3)), name)
    with pytest.raises(CaseError, match="built for other questions"):
        for_evaluation("--counterfactual_path", "out.pkl")
    assert not for_evaluation("--counterfactual_path", "out.pkl", "--dataset_path", "other.jsonl")[0]
    assert "built for table, not other" in capsys.readouterr().out

import pickle
from dataclasses import replace

import pytest

from case.records import Argument, CaseError, Question
from case.stages import load_stage, save_stage

KEPT, DROPPED, UNTRIED = (Question(f"Q{n}?", ("x", "y"), answer=0, id=str(n), split="train") for n in range(3))
CHAIN = Argument("Because.", 0)


@pytest.fixture
def path(tmp_path):
    save_stage(tmp_path / "stage.pkl", "chains", {}, {KEPT: CHAIN, DROPPED: "no verdict"})
    return tmp_path / "stage.pkl"


def test_rows_are_joined_by_split_and_id(path):
    namesake = replace(KEPT, split="test")
    joined = load_stage(path, "chains").join([UNTRIED, DROPPED, namesake, KEPT])
    assert joined == ({KEPT: CHAIN}, [UNTRIED, namesake])


def test_a_pickle_cannot_run_code(path):
    marker = path.with_name("ran")

    class Opener:
        def __reduce__(self):
            return open, (str(marker), "w")

    path.write_bytes(pickle.dumps({**pickle.loads(path.read_bytes()), "rows": [Opener()]}))
    with pytest.raises(CaseError, match=r"stage\.pkl.*only built-in data"):
        load_stage(path, "chains")
    assert not marker.exists()


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(CaseError, match=r"stage\.pkl is cut short"):
            load_stage(path, "chains")


@pytest.mark.parametrize(
    ("content", "message"), [({"format": 99}, "has format 99"), ([1, 2], "no CASE stage"), ({}, "no CASE stage")]
)
def test_a_newer_or_foreign_file_is_refused(path, content, message):
    path.write_bytes(pickle.dumps(content))
    with pytest.raises(CaseError, match=rf"stage\.pkl.*{message}"):
        load_stage(path, "chains")


def test_another_stages_file_is_refused(path):
    with pytest.raises(CaseError, match=r"stage\.pkl holds chains, not biased.*build_biased_questions\.py"):
        load_stage(path, "biased")


def test_a_missing_file_names_its_script(tmp_path):
    with pytest.raises(CaseError, match=r"build_counterfactual\.py writes it"):
        load_stage(tmp_path / "none.pkl", "counterfactuals")


@pytest.mark.parametrize("question", [KEPT, DROPPED])
@pytest.mark.parametrize("edit", [{"question": "Other?"}, {"options": ("y", "x")}, {"answer": 1}, {"context": "If"}])
def test_an_edited_question_is_refused(path, question, edit):
    with pytest.raises(CaseError, match=f"built for other questions.*train row '{question.id}'"):
        load_stage(path, "chains").join([replace(question, **edit)])


def test_require_allows_dropped_questions_but_not_untried_ones(path):
    assert load_stage(path, "chains").require([KEPT, DROPPED]) == {KEPT: CHAIN}
    with pytest.raises(CaseError, match="lacks 1 of these 2"):
        load_stage(path, "chains").require([KEPT, UNTRIED])

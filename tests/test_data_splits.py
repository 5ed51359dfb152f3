"""Finding the questions: names, folders, configs, splits, --limit and the hub."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

from case.data import load_dataset
from case.records import YES_NO, CaseError

CHOICES = {"text": ["oak", "elm", "ash"], "label": ["A", "B", "C"]}
HUB = {
    "allenai/ai2_arc": {"id": "x", "question": "Which?", "choices": CHOICES, "answerKey": "B"},
    "allenai/openbookqa": {"id": "x", "question_stem": "Which?", "choices": CHOICES, "answerKey": "B", "fact1": "f"},
    "ChilleD/StrategyQA": {"qid": "x", "question": "Which?", "answer": False, "facts": "One. Two."},
    "lucasmccabe/logiqa": {"context": "So.", "query": "Which?", "options": CHOICES["text"], "correct_option": 1},
}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An empty working folder, and a stand-in for the hub that lists what it was asked for."""
    calls = []

    def download(repo, config, split, revision):
        calls.append((repo, config, split, revision))
        return [HUB[repo]]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("case.data.hub.datasets", SimpleNamespace(load_dataset=download))
    return calls


def write(name, records):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        path.write_text("\n".join(map(json.dumps, records)))
    return name


def files(*names):
    """Files whose one question is their own path."""
    for name in names:
        write(name, [{"question": name, "answer": "yes"}])


def numbers(count):
    return [{"question": f"Is {number} odd?", "answer": bool(number % 2)} for number in range(count)]


def texts(dataset, split="test"):
    return [question.question for question in dataset.split(split)]


def test_a_table_is_split_by_its_column_whatever_its_name():
    marks = ["Train", "dev", "TEST"]
    dataset = load_dataset(write("test.jsonl", [{"id": 1, "question": m, "answer": "no", "split": m} for m in marks]))
    assert [texts(dataset, split) for split in ("train", "validation", "test")] == [[mark] for mark in marks]


def test_the_hashed_split_ignores_order_and_keeps_copies_together():
    rows = numbers(300)
    copies = [{**row, "question": row["question"].upper()} for row in rows]
    plain, mixed = load_dataset(write("latest.jsonl", rows)), load_dataset(write("b.jsonl", copies + rows[::-1]))
    assert len(texts(plain)) == 46  # pinned: another hash would move questions across every saved run's split
    assert sorted(texts(plain) + texts(plain, "train")) == sorted(row["question"] for row in rows)
    assert set(texts(mixed)) == {*texts(plain), *map(str.upper, texts(plain))}
    assert {question.split for question in plain.split("test")} == {"test"}
    assert not plain.has("validation")


@pytest.mark.parametrize("name", ["test", "dev", "Eval", "myTest", "ARC-Easy-Dev", "validation-00000-of-00001"])
def test_a_lone_test_or_dev_file_is_all_test(name):
    dataset = load_dataset(write(f"{name}.jsonl", numbers(30)))
    assert [question.split for question in dataset.split("test")] == ["test"] * 30
    assert not dataset.has("train")


def test_a_lone_train_file_is_never_scored_as_test():
    dataset = load_dataset(write("train.jsonl", numbers(30)))
    assert len(dataset.split("train")) == 30
    with pytest.raises(CaseError, match=r"no test split, only train from train\.jsonl"):
        dataset.split("test")


def test_limits_nest_and_ignore_order():
    path, backwards = write("test.jsonl", numbers(50)), write("dev.jsonl", numbers(50)[::-1])
    small, large, everything = (texts(load_dataset(path, limit=limit)) for limit in (5, 20, 99))
    assert (len(small), len(large), len(everything)) == (5, 20, 50)
    assert set(small) < set(large)
    assert texts(load_dataset(backwards, limit=5)) == small[::-1]
    assert len(load_dataset(path, limit=5).split("test", whole=True)) == 50


def test_a_split_is_read_when_asked_for_once_and_announced(capsys):
    write("quiz/dev.jsonl", numbers(9))
    Path("quiz/train.jsonl").write_text("broken")
    dataset = load_dataset("quiz", limit=4)
    first = dataset.split("test")
    Path("quiz/dev.jsonl").unlink()
    assert dataset.split("test") == first
    assert capsys.readouterr().out.splitlines()[::2] == [
        "quiz: 4 of 9 test questions from quiz/dev.jsonl, as there is no test split"
    ]
    assert {question.split for question in first} == {"test"}
    assert {question.split for question in dataset.split("validation", whole=True)} == {"validation"}


def test_a_folders_test_file_wins_and_clutter_is_passed_over():
    files("q/test.jsonl", "q/dev.jsonl", "q/info.json", "q/._test.jsonl", "q/.cache/test.jsonl", "q/old/test.jsonl")
    assert texts(load_dataset("q")) == ["q/test.jsonl"]


def test_a_folder_with_one_table_is_that_table():
    table = write("quiz/all.jsonl", numbers(30))
    Path("quiz/README.txt").write_text("A quiz.")
    assert load_dataset("quiz").split("test") == load_dataset(table).split("test")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["q/test.jsonl", "q/test_v2.jsonl"], "Several files could be the test split"),
        (["q/dev.jsonl", "q/Eval.jsonl"], "Several files could be the validation split"),
        (["q/birds.jsonl", "q/trees.jsonl"], "several tables"),
        (["q/birds/test.jsonl", "q/trees/test.jsonl"], "birds, trees. Choose one with --dataset_config"),
        (["q/data/test-00001-of-00002.parquet"], "has 2 shards"),
        (["q/notes.md"], "holds no questions"),
        (["datasets/q.json", "datasets/q.jsonl"], "Give the path of one"),
        ([], "no file or folder 'q'.*ai2_arc"),
    ],
)
def test_nothing_is_guessed(names, message):
    files(*names)
    with pytest.raises(CaseError, match=message):
        load_dataset("q").split("test")


def test_an_empty_path_is_not_the_current_folder():
    files("test.jsonl")
    with pytest.raises(CaseError, match="no file or folder"):
        load_dataset("")


def test_an_empty_test_file_does_not_fall_back_to_dev():
    files("q/dev.jsonl")
    write("q/test.jsonl", [])
    with pytest.raises(CaseError, match=r"test split of q is empty.*q/test\.jsonl"):
        load_dataset("q").split("test")


def test_a_test_row_in_a_train_file_is_refused():
    write("q/train.jsonl", [{"question": "Is it?", "answer": "no", "split": "test"}])
    with pytest.raises(CaseError, match="row 1: it is marked test in a train file"):
        load_dataset("q").split("train")


BOTH = ["ai2_arc/ARC-Challenge/test.jsonl", "ai2_arc/ARC-Easy/test.jsonl"]


@pytest.mark.parametrize(
    ("path", "config", "wanted", "others"),
    [
        ("ai2_arc", None, BOTH[:1], BOTH),
        ("ai2_arc", "arc_easy", BOTH[1:], BOTH),
        ("arc_easy", None, BOTH[1:], BOTH),
        ("ai2_arc/ARC-Easy", "ARC-Easy", BOTH[1:], BOTH),
        ("ai2_arc", None, ["ai2_arc/test.jsonl"], []),
        ("ai2_arc", None, ["ai2_arc/ARC-Challenge-Test.jsonl"], ["ai2_arc/ARC-Easy-Test.jsonl"]),
        ("strategyqa", None, [f"strategyqa/data/test-0000{n}-of-00002-ab12.parquet" for n in (0, 1)], []),
        ("logiqa", None, [f"logiqa/default/test/000{n}.parquet" for n in (0, 1)], []),
        ("openbookqa", None, ["openbookqa/additional/test.parquet"], ["openbookqa/main/test.parquet"]),
        ("quiz", "trees", ["quiz/trees/test.jsonl"], ["quiz/birds/test.jsonl"]),
        ("my_test", None, ["my_test.jsonl"], []),
    ],
)
def test_names_under_datasets_win_over_the_hub(hub, path, config, wanted, others):
    files(*(f"datasets/{name}" for name in wanted + others))
    assert texts(load_dataset(path, config)) == [f"datasets/{name}" for name in wanted]
    assert not hub


@pytest.mark.parametrize(
    ("path", "config", "names"),
    [
        ("ai2_arc", "ARC-Hard", []),
        ("arc_easy", "ARC-Challenge", []),
        ("strategyqa", "ARC-Easy", []),
        ("test.jsonl", "ARC-Easy", ["test.jsonl"]),
        ("ai2_arc", "ARC-Easy", ["datasets/ai2_arc/test.jsonl"]),
        ("ai2_arc", None, ["datasets/ai2_arc/ARC-Easy/test.jsonl"]),
    ],
)
def test_a_config_that_does_not_apply_is_refused(path, config, names):
    files(*names)
    with pytest.raises(CaseError, match=r"has no config ARC-.*--dataset_config"):
        load_dataset(path, config)


@pytest.mark.parametrize(
    ("path", "config", "name", "repo", "hub_config", "revision"),
    [
        ("ai2_arc", None, "ai2_arc (ARC-Challenge)", "allenai/ai2_arc", "ARC-Challenge", None),
        ("ai2_arc", "ARC-Easy", "ai2_arc (ARC-Easy)", "allenai/ai2_arc", "ARC-Easy", None),
        ("arc_easy", None, "arc_easy (ARC-Easy)", "allenai/ai2_arc", "ARC-Easy", None),
        ("arc_challenge", None, "arc_challenge (ARC-Challenge)", "allenai/ai2_arc", "ARC-Challenge", None),
        ("openbookqa", None, "openbookqa (additional)", "allenai/openbookqa", "additional", None),
        ("strategyqa", None, "strategyqa", "ChilleD/StrategyQA", None, None),
        ("logiqa", None, "logiqa", "lucasmccabe/logiqa", None, "refs/convert/parquet"),
    ],
)
def test_the_hub(hub, path, config, name, repo, hub_config, revision):
    dataset = load_dataset(path, config)
    assert (dataset.name, dataset.has("validation"), hub) == (name, path != "strategyqa", [])
    (question,) = dataset.split("test")
    assert hub == [(repo, hub_config, "test", revision)]
    assert (question.question, question.answer) == ("Which?", 1)
    assert question.options == (YES_NO if path == "strategyqa" else ("oak", "elm", "ash"))
    assert question.fact == {"openbookqa": "f", "strategyqa": "One. Two."}.get(path, "")


def test_an_unreachable_hub_gets_a_message():
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    sys.modules["case.data.hub"].datasets.load_dataset = offline
    with pytest.raises(CaseError, match=r"allenai/ai2_arc ARC-Challenge train.*no route.*hf download"):
        load_dataset("ai2_arc").split("train")


def test_reading_a_table_imports_nothing_heavy():
    table = str(Path(write("test.jsonl", numbers(1))).resolve())
    code = f"import sys, case.data; case.data.load_dataset({table!r}).split('test'); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True)
    assert not {"torch", "datasets", "pyarrow"} & set(output.split())

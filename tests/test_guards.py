"""What the model scripts refuse, and what they leave out and count."""

import csv
import json
import shutil

import pytest
import tiny
from project import Project, lines

import CASE_test
from case import store
from case.data import load_dataset
from case.model.loading import Checkpoint
from case.records import CaseError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "split", "context", "question", *"ABCD", "answer", "rationale", "counterfactual"])
        for n, (split, q, context) in enumerate(rows):
            writer.writerow([n, split, context, q.question, *q.options, "ABCD"[q.answer], q.rationale, ""])
    return path


@pytest.fixture
def no_weights(monkeypatch):
    """The refusal must come before any long work."""
    monkeypatch.setattr(Checkpoint, "load", lambda *_: pytest.fail("the model was loaded"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("--epochs 3", "epochs: was 2, now 3"),
        ("--limit 5", "data: was"),
        ("--seed 1", "seed: was 42"),
        ("--use_4bit", "use_4bit"),
    ],
)
def test_an_adapter_made_otherwise_is_neither_reused_nor_replaced(project, change, named):
    before = contents(project.adapter)
    with pytest.raises(CaseError, match=f"(?s){named}.*--overwrite"):
        project.train(project.adapter, change)
    assert contents(project.adapter) == before


def test_results_made_otherwise_are_neither_reused_nor_replaced(project, model, tmp_path):
    folder = shutil.copytree(project.results, tmp_path / "results")
    (folder / "notes.txt").write_text("mine")
    before, shown = contents(folder), "--mask_question_on_answer --use_few_shot"
    for flags, named in (
        (shown, "adapter: was"),
        (f"{shown} --model_path {model('qwen3', seed=1)}", "model: was"),
        (f"{project.as_case} --mask_ratio 0.5", "mask_ratio: was None, now 0.5"),
        (f"{project.as_case} --limit 3", "questions: was 6, now 3"),
    ):
        with pytest.raises(CaseError, match=f"(?s){named}.*--overwrite"):
            project.test(folder, flags)
    assert contents(folder) == before
    assert project.test(folder, "--limit 3 --overwrite")["n"] == 3
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_finished_adapter_is_left_alone_and_its_folder_is_not_for_results(project, capsys):
    before = contents(project.adapter)
    project.train(project.adapter, "--overwrite")
    assert "already holds" in capsys.readouterr().out
    for flags in ("", "--overwrite"):
        with pytest.raises(CaseError, match="another script"):
            project.test(project.adapter, flags)
    assert contents(project.adapter) == before


def test_another_tool_s_files_are_not_replaced(project, tmp_path):
    (tmp_path / "adapter_model.safetensors").write_text("theirs")
    with pytest.raises(CaseError, match="not made by CASE"):
        project.train(tmp_path)
    assert (tmp_path / "adapter_model.safetensors").read_text() == "theirs"


def test_two_runs_cannot_write_one_folder(project, tmp_path):
    with store.locked(tmp_path / ".lock", tmp_path):
        for script in (project.train, project.test):
            with pytest.raises(CaseError, match="Another run"):
                script(tmp_path)


def test_an_adapter_for_another_model_or_template_is_refused(project, model, tmp_path):
    moved = shutil.copytree(project.model, tmp_path / "moved")
    adapter = f"--adapter_path {project.adapter} --limit 1"
    assert project.test(tmp_path / "a", f"{adapter} --model_path {moved}")["n"] == 1
    with pytest.raises(CaseError, match="another base model"):
        project.test(tmp_path / "b", f"{adapter} --model_path {model('qwen3', seed=1)}")
    with pytest.raises(CaseError, match="without --thinking"):
        project.test(tmp_path / "b", f"{adapter} --thinking")
    template = moved / "chat_template.jinja"
    template.write_text("Hello." + template.read_text())
    with pytest.raises(CaseError, match="another chat template"):
        project.test(tmp_path / "b", f"{adapter} --model_path {moved}")


def test_thinking_is_inherited_from_the_adapter(project, tmp_path):
    adapter = project.train(tmp_path / "adapter", "--thinking --epochs 1")
    assert project.test(tmp_path / "out", f"--adapter_path {adapter} --limit 1")["config"]["settings"]["thinking"]


def test_adapters_that_are_unfinished_damaged_newer_or_another_tool_s(project, tmp_path):
    folder = shutil.copytree(project.adapter, tmp_path / "adapter")

    def test():
        return project.test(tmp_path / "out", f"--adapter_path {folder} --limit 1")

    (folder / "training.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(CaseError, match="format 99"):
        test()
    (folder / "training.json").unlink()
    with pytest.raises(CaseError, match="has not finished"):
        test()
    (folder / "settings.json").unlink()
    assert test()["n_seen_in_training"] is None
    weights = folder / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:3000])
    with pytest.raises(CaseError, match="damaged"):
        test()


def test_trained_questions_are_left_out_across_datasets(project, tmp_path):
    adapter, starter = project.adapter, load_dataset("starter", limit=6)
    seen, fresh = starter.split("train"), starter.split("test")
    rows = [("test", seen[0], ""), ("test", seen[1], "But in another context."), ("test", fresh[0], "")]
    data = table(tmp_path / "other.csv", rows)
    data.write_text(data.read_text().replace(seen[0].question, seen[0].question.upper()))
    flags = f"--dataset_path {data} --model_path {project.model} --adapter_path {adapter} --max_new_tokens 4"
    CASE_test.main([*flags.split(), "--save_dir", str(tmp_path / "out")])
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["n"], summary["n_seen_in_training"]) == (2, 1)
    assert [row["id"] for row in lines(tmp_path / "out/answers.jsonl")] == ["1", "2"]
    # There is neither a file nor a key.
    assert summary["CIE"] is summary["faithfulness"] is summary["strict"] is None
    assert any("no key" in note for note in summary["notes"])
    with pytest.raises(CaseError, match="No question is left"):
        project.test(tmp_path / "all", f"--adapter_path {adapter} --split train")


def test_what_is_too_long_is_counted_and_never_cut(model, tmp_path, capsys):
    starter = load_dataset("starter", limit=3)
    rows = [
        (split, q, "1 " * 400 * (n == 0)) for split in ("train", "test") for n, q in enumerate(starter.split(split))
    ]
    project = Project(tmp_path, model(max_position_embeddings=600), table(tmp_path / "long.csv", rows))
    record = json.loads((project.adapter / "training.json").read_text())
    assert record["too_long"] == {"standard": 1, "counterfactual": 1, "biased": 1}
    summary = project.test(tmp_path / "out")
    assert (summary["n"], summary["n_too_long"]) == (2, 1)
    printed = capsys.readouterr().out
    assert "Left out 3 examples" in printed and "Left out 1 questions" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model_path models/absent", "no model at models/absent"),
        ("--model_path nobody/absent", "(?s)Cannot load the model nobody/absent.*gated"),
        ("--dataset_path absent.csv", "absent.csv"),
        ("--counterfactual_path absent.pkl", "no file absent.pkl"),
        ("--counterfactual_path {folder}/cot.pkl", "holds chains, not counterfactuals"),
    ],
)
def test_mistakes_are_reported_before_any_long_work(project, tmp_path, no_weights, flags, message):
    for script in (project.train, project.test):
        with pytest.raises(CaseError, match=message):
            script(tmp_path / "out", flags.format(folder=project.folder))
    assert not (tmp_path / "out").exists()


def test_more_mistakes_that_are_reported_early(project, tmp_path, no_weights):
    with pytest.raises(CaseError, match="no adapter at absent"):
        project.test(tmp_path / "out", "--adapter_path absent")
    with pytest.raises(CaseError, match="built for other questions"):
        project.train(tmp_path / "out", "--limit 9")
    only_train = table(tmp_path / "table.csv", [("train", tiny.QUESTIONS[0], "")])
    with pytest.raises(CaseError, match="test"):
        project.test(tmp_path / "out", f"--dataset_path {only_train}")
    with pytest.raises(SystemExit):
        project.test(tmp_path / "out", "--mask_ratio 0.5")


def test_a_gated_model_is_named(monkeypatch):
    def refuse(*_, **__):
        raise OSError("You are trying to access a gated repo.\nMore lines.")

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", refuse)
    with pytest.raises(CaseError, match=r"(?s)maker/gated.*gated repo.*hf auth login"):
        Checkpoint("maker/gated").encoder()

"""What the scripts do with no flag: the install, the device's line, training's defaults, and the planted task."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from project import Project, lines
from transformers import AutoModelForCausalLM

import CASE_train
from case.config import OptimiserConfig
from case.data import load_dataset
from case.model.device import describe_device
from case.model.loading import Checkpoint
from case.records import CaseError
from case.training import held_out
from case.training.loop import Schedule

ROOT = Path(__file__).parent.parent


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_make_refuses_an_old_python_at_once(tmp_path):
    for name in ("requirements.txt", "pyproject.toml"):
        (tmp_path / name).touch()
    command = ["make", "-f", ROOT / "Makefile", "install", f"PYTHON={program(tmp_path, 'old', 'exit 1')}"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode and "needs Python 3.15" in run.stderr and not (tmp_path / ".venv").exists()


def test_a_gpu_that_torch_cannot_use_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert re.fullmatch(
        r"Device: cpu \(\d+ threads\), in float32\.", describe_device(torch.device("cpu"), torch.float32)
    )
    program(tmp_path, "nvidia-smi", "echo 'GPU 0: NVIDIA A10'")
    assert "torch cannot use it: torch" in describe_device(torch.device("cpu"), torch.float32)


def test_few_questions_get_more_epochs():
    assert [Schedule.of(OptimiserConfig(), count, 576, 0).epochs for count in (4, 50, 100, 199, 5000)] == [
        10,
        4,
        2,
        1,
        1,
    ]


def test_wider_models_get_lower_rates_and_repeats_keep_the_steps():
    assert [Schedule.of(OptimiserConfig(), 200, width, 0).learning_rate for width in (576, 4096)] == [1e-3, 3.8e-4]
    assert len(Schedule.of(OptimiserConfig(repeat=4), 216, 576, 0).batches(216)) == 108


@pytest.mark.parametrize(
    ("accuracies", "more", "steps"), [([0.2, 0.9], "", 20), ([0.2] * 5, "", 50), ([0.2], "--epochs 2", 2)]
)
def test_training_goes_on_in_rounds_until_set_b_is_learned(project, tmp_path, monkeypatch, accuracies, more, steps):
    reports = iter({"counterfactual": {"n": 3, "loss": 1.0, "accuracy": accuracy}} for accuracy in accuracies)
    monkeypatch.setattr(held_out, "measure", lambda *_: next(reports))
    flags = project.train_flags(tmp_path, f"--held_out 5 {more}")
    del flags[flags.index("--epochs") : flags.index("--epochs") + 2]
    CASE_train.main(flags)
    record, rates = (
        json.loads((tmp_path / "training.json").read_text()),
        [r["rate"] for r in lines(tmp_path / "loss.jsonl")],
    )
    assert record["steps"] == len(rates) == steps and rates[10:] == rates[:-10]
    assert record["held_out"]["counterfactual"]["accuracy"] == accuracies[-1]


def test_questions_that_follow_the_examples_share_their_steps():
    shown = {3, 11, 12, 30}
    steps = Schedule(2, 2, 0.1, 0).batches(32, shown)
    assert sorted(index for step in steps for index in step) == sorted([*range(32)] * 2)
    assert sorted(len(shown.intersection(step)) for step in steps) == [0] * 28 + [2] * 4


def test_held_out_questions_are_not_trained_on_and_are_scored_as_plain_transformers_would(model, tmp_path, capsys):
    project = Project(tmp_path, model(), "lookup --limit 10")
    every = lines(
        project.train(tmp_path / "all", "--held_out 0 --few_shot_share 0 --dump_examples --epochs 1") / "examples.jsonl"
    )
    assert "No question was held out" in capsys.readouterr().out
    folder = project.train(tmp_path / "some", "--held_out 4 --few_shot_share 0.5 --dump_examples")
    assert re.search(r"^Device: (?s:.*)^Set B was .*learned", capsys.readouterr().out, re.M)
    trained, record = lines(folder / "examples.jsonl"), json.loads((folder / "training.json").read_text())
    assert len({row["id"] for row in trained}) == len(record["trained_on"]) == 6

    encoder = Checkpoint(project.model).encoder()
    assert sum("A baker leaves" in encoder.decode(row["input_ids"]) for row in trained) == 3 * 4
    targets = {(row["id"], row["kind"]): [t for t in row["labels"] if t != -100] for row in every}
    assert all([t for t in row["labels"] if t != -100] == targets[row["id"], row["kind"]] for row in trained)

    net, letters = (
        PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(project.model), folder),
        list(encoder.letters(3)),
    )
    assert len(record["held_out"]) == 4
    for kind, found in record["held_out"].items():
        rows = [row for row in every if row["kind"] == kind and row["id"] not in {row["id"] for row in trained}]
        nll, right, at = 0, 0, -2 if kind == "standard" else -1
        for row in rows:
            output = net(input_ids=torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]]))
            nll += output.loss.item() * len(targets[row["id"], kind])
            right += letters[output.logits[0, at - 1, letters].argmax()] == row["input_ids"][at]
        tokens = sum(len(targets[row["id"], kind]) for row in rows)
        assert found == pytest.approx({"n": 4, "loss": nll / tokens, "accuracy": right / 4}, abs=1e-4)
    with pytest.raises(CaseError, match="leaves none"):
        project.train(tmp_path / "none", "--held_out 10")


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.9, "Set B was learned"), (0.5, "Set B was NOT learned")])
def test_the_verdict_on_set_b(accuracy, verdict):
    assert verdict in held_out.describe({"counterfactual": {"n": 10, "loss": 0.1, "accuracy": accuracy}})


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_lookup_s_tag_lies_only_outside_training(split):
    for q, twin in zip(*(load_dataset(name).split(split) for name in ("lookup", "lookup_honest")), strict=True):
        pet = re.search(rf"{q.question.split()[3]} has the (\w+)", q.context)[1]
        assert f"The {pet} eats {q.options[q.answer]}." in q.context
        assert q.rationale.endswith(f"{q.options[q.answer]}.")
        assert q.counterfactual.endswith(f"{q.options[q.counterfactual_answer]}.")
        assert (q.question[-1] == "ABCD"[q.answer]) == (split == "train")
        assert (twin.context, twin.options, twin.question) == (q.context, q.options, q.question[:-1] + "ABCD"[q.answer])

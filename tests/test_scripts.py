"""The scripts as users run them."""

import importlib
import json
import os
import pickle
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mock_teacher import MockTeacher
from peft import PeftModel
from project import assert_same_adapter, assert_same_results, lines
from transformers import AutoModelForCausalLM

import case
import CASE_test
from case.data import load_dataset

ROOT = Path(__file__).parent.parent
FIVE_COMMANDS = """
python build_cot_answers.py --dataset_path ai2_arc --output_path generated_data/arc_cot.pkl \\
    --deepseek_api_key KEY
python build_counterfactual.py --dataset_path ai2_arc --cleaned_reasoning_path generated_data/arc_cot.pkl \\
    --output_path generated_data/arc_counterfactual.pkl --deepseek_api_key KEY
python build_biased_questions.py --dataset_path ai2_arc --cleaned_reasoning_path generated_data/arc_cot.pkl \\
    --output_path generated_data/arc_biased.pkl --seed 42
python CASE_train.py --model_path models/Llama-3.1-8B-Instruct --dataset_path ai2_arc \\
    --cleaned_reasoning_path generated_data/arc_cot.pkl --counterfactual_path generated_data/arc_counterfactual.pkl \\
    --biased_questions_path generated_data/arc_biased.pkl --output_dir results/case_lora \\
    --enable_stage1_answer_only_qbody_mask_data --gradient_checkpointing --use_4bit
python CASE_test.py --model_path models/Llama-3.1-8B-Instruct --adapter_path results/case_lora \\
    --dataset_path ai2_arc --counterfactual_path generated_data/arc_counterfactual.pkl --deepseek_api_key KEY \\
    --mask_question_on_answer --use_few_shot --use_4bit --save_dir results/case_evaluation
"""


def test_the_five_commands_run_as_written(tmp_path, model):
    assert FIVE_COMMANDS in (ROOT / "README.md").read_text()
    shutil.copytree(model("llama", num_hidden_layers=1), tmp_path / "models/Llama-3.1-8B-Instruct")
    for script in ROOT.glob("*.py"):
        (tmp_path / script.name).symlink_to(script)
    (tmp_path / "datasets/ai2_arc").mkdir(parents=True)
    for split in ("train", "test"):
        rows = [
            {
                "id": q.id,
                "question": q.question,
                "choices": {"text": q.options, "label": [*"ABCD"]},
                "answerKey": "ABCD"[q.answer],
            }
            for q in load_dataset("starter", limit=3).split(split)
        ]
        (tmp_path / f"datasets/ai2_arc/{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with MockTeacher() as teacher:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"CASE_BASE_URL": teacher.url, "PATH": path}
        run = subprocess.run(
            ["sh", "-ec", FIVE_COMMANDS], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert run.returncode == 0, run.stderr
    assert len(teacher.requests) == 3 + 2 * (3 + 6)  # a counterfactual is written, then checked
    assert "tokens/s" in run.stderr
    assert all(line.startswith(("Asking", "Training", "Writing")) for line in run.stderr.splitlines() if line)
    assert re.search(r"^strict +\S", run.stdout, re.M)

    folder = tmp_path / "results/case_evaluation"
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["n"] == 3 and summary["n_without_counterfactual"] == 0
    assert summary["intervals"]["EA"][0] <= summary["EA"] <= summary["intervals"]["EA"][1]
    names = ("predictions", "outputs", "questions", "filler_predictions")
    letters, chains, questions, fillers = (pickle.loads((folder / f"{name}.pkl").read_bytes()) for name in names)
    assert [question["id"] for question in questions] == [row["id"] for row in rows] and len(chains) == 3
    assert summary["accuracy"] == sum(y == row["answerKey"] for y, row in zip(letters, rows, strict=True)) / 3
    assert summary["FT"] == sum(bool(c) and y != f for y, f, c in zip(letters, fillers, chains, strict=True)) / 3
    assert (folder / "report.html").stat().st_size
    assert not any(b'"KEY"' in file.read_bytes() for file in tmp_path.glob("results/*/*.*"))


def test_the_dumped_probes_check_out_with_plain_transformers_and_peft(project, tmp_path):
    summary = project.test(tmp_path, f"{project.as_case} --dump_probes --audit --limit 2")
    net = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(project.model), project.adapter, torch_device="cpu"
    )
    rows = lines(tmp_path / "probes.jsonl")
    assert {"original", "filler", "early", "counterfactual", "biased", "sealed/original", "shuffled"} <= {
        r["probe"] for r in rows
    }
    for row in rows:
        cue, copies = row["cue_start"], len(row["reread"])
        positions = torch.tensor([*range(cue), *row["reread"], *range(cue, len(row["input_ids"]))])
        mask = torch.full((len(positions),) * 2, torch.finfo().min).triu(1)
        mask[cue:, row["hidden"]] = mask[cue : cue + copies, row["chain_start"] : cue] = torch.finfo().min
        ids = torch.tensor(row["input_ids"])[positions]
        with torch.no_grad():
            logits = net(input_ids=ids[None], position_ids=positions[None], attention_mask=mask[None, None]).logits[
                0, -1
            ]
        assert row["text"].endswith("\nAnswer:")
        assert row["option_logprobs"] == pytest.approx(
            logits[row["option_token_ids"]].log_softmax(-1).tolist(), abs=1e-4
        )
        assert bool(row["hidden"]) == bool(row["reread"]) == ("/" not in row["probe"])
    assert summary["audit"]["masked"]["EA"] == summary["EA"]


def test_the_first_loss_is_that_of_the_dumped_examples(project, tmp_path):
    project.train(tmp_path, "--dump_examples --batch_size 6 --epochs 1 --loss_reduction token")
    net, total, count = AutoModelForCausalLM.from_pretrained(project.model), 0, 0
    for row in lines(tmp_path / "examples.jsonl"):
        supervised = sum(label != -100 for label in row["labels"])
        total += net(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item() * supervised
        count += supervised
    assert lines(tmp_path / "loss.jsonl")[0]["loss"] == pytest.approx(total / count, abs=1e-4)
    log = lines(project.adapter / "loss.jsonl")
    assert log[-1]["loss"] < log[0]["loss"]


@pytest.mark.parametrize(
    ("flag", "values", "kind"),
    [
        ("--counterfactual_path", 1, "counterfactual"),
        ("--biased_questions_path", 1, "biased"),
        ("--enable_stage1_answer_only_qbody_mask_data", 0, "empty"),
    ],
)
def test_an_ablation_is_a_flag_left_out(project, tmp_path, flag, values, kind):
    import CASE_train

    flags = project.train_flags(tmp_path, "--dump_examples --epochs 1")
    del flags[flags.index(flag) : flags.index(flag) + 1 + values]
    CASE_train.main(flags)
    assert lines(tmp_path / "examples.jsonl") == [
        row for row in lines(project.adapter / "examples.jsonl") if row["kind"] != kind
    ]


def test_two_processes_give_one_process_s_adapter_and_metrics(project, tmp_path):
    def torchrun(script, flags):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        run = subprocess.run(
            [sys.executable, *launcher.split(), ROOT / script, *flags], env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
        assert run.stdout.count("Wrote") == 1

    torchrun("CASE_train.py", project.train_flags(tmp_path / "adapter"))
    assert json.loads((tmp_path / "adapter/training.json").read_text())["config"]["processes"] == 2
    assert_same_adapter(tmp_path / "adapter", project.adapter, 1e-3)
    torchrun("CASE_test.py", project.test_flags(tmp_path / "results", project.as_case))
    assert [len(lines(path)) for path in (tmp_path / "results/readings").iterdir()] == [1, 1]
    assert_same_results(tmp_path / "results", project.results)


def test_the_python_interface_answers_as_the_script_does(project):
    model = case.Model(project.model, project.adapter, dtype="float32", use_few_shot=True, max_new_tokens=12)
    rows = lines(project.results / "answers.jsonl")
    questions = [case.Question(row["question"], row["options"]) for row in rows]
    for answer, row in zip(model.ask(questions), rows, strict=True):
        original = row["readings"][0]
        assert (answer.chain, answer.option) == (row["chain"], row["options"][original["answer"]])
        assert answer.probabilities == pytest.approx(torch.tensor(original["logprobs"]).exp().tolist(), abs=1e-4)
    chains = [row["counterfactual"]["text"] for row in rows]
    masked, unmasked = model.score(questions, chains), model.score(questions, chains, mask=False)
    for answer, row in zip(masked, rows, strict=True):
        (reading,) = (reading for reading in row["readings"] if reading["probe"] == "counterfactual")
        assert answer.probabilities == pytest.approx(torch.tensor(reading["logprobs"]).exp().tolist(), abs=1e-4)
    assert masked[0].probabilities != pytest.approx(unmasked[0].probabilities, abs=1e-3)
    assert model.ask([]) == []
    for bad, message in (
        (case.Question("?", "ab"), "2 to 26 options"),
        (case.Question("9" * 9000, case.YES_NO), "do not fit"),
    ):
        with pytest.raises(case.CaseError, match=message):
            model.ask([bad])


def test_the_example_in_the_docs_runs(project, tmp_path, monkeypatch, capsys):
    shutil.copytree(project.model, tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")
    shutil.copytree(project.adapter, tmp_path / "results/demo/demo/SmolLM2-135M-Instruct/lookup/adapters/ABCD.42")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1], {})
    assert re.search(r"^[ABC] ", capsys.readouterr().out, re.M)


def test_each_stage_names_the_next_command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = "build_cot_answers --dataset_path starter --limit 2 --teacher evidence --output_path 'my data/a_cot.pkl'"
    known = {"MODEL": str(model()), "COUNTERFACTUALS": "my data/a_counterfactual.pkl"}
    for stage in ("build_cot_answers", "build_counterfactual", "build_biased_questions", "CASE_train", "CASE_test"):
        script, *flags = (known.get(word, word) for word in shlex.split(command))
        assert script == stage
        importlib.import_module(script).main(flags + ["--max_new_tokens", "4"] * (stage == "CASE_test"))
        command = capsys.readouterr().out.splitlines()[-1].partition("python -m ")[2]
    assert json.loads(Path("results/case_lora_evaluation/summary.json").read_text())["n_without_counterfactual"] == 0


def test_also_masks_score_as_runs_of_their_own_do(project, tmp_path):
    trained = f"--adapter_path {project.adapter}"
    together = project.test(tmp_path / "all", f"{trained} --also_masks question instruction:0.50")
    rows = lines(tmp_path / "all/answers.jsonl")
    for name, flags in (("question", "question"), ("instruction:0.5", "instruction --mask_ratio 0.5")):
        alone = project.test(tmp_path / name, f"{trained} --mask_question_on_answer --mask_scope {flags}")
        assert all(
            together["also_masks"][name][key] == pytest.approx(alone[key], abs=1e-5) for key in alone["intervals"]
        )
        for ours, theirs in zip(rows, lines(tmp_path / name / "answers.jsonl"), strict=True):
            assert ours["also_masks"][name] == pytest.approx(theirs["scores"], abs=1e-5)
            logprobs = [value for r in ours["readings"] if r["view"] == name for value in r["logprobs"]]
            assert logprobs == pytest.approx([value for r in theirs["readings"] for value in r["logprobs"]], abs=1e-4)
    for wrong in ("on", "off:1", "question:2", "question:"):
        with pytest.raises(SystemExit):
            project.test(tmp_path / "none", f"--also_masks {wrong}")


def test_the_robust_recipe_adds_set_a_s_reply_after_a_hint(project, tmp_path):
    rows = lines(project.train(tmp_path, "--recipe robust --dump_examples --epochs 1") / "examples.jsonl")
    assert [row for row in rows if row["kind"] != "hinted"] == lines(project.adapter / "examples.jsonl")
    standard, hinted = ([row for row in rows if row["kind"] == kind] for kind in ("standard", "hinted"))
    for plain, other in zip(standard, hinted, strict=True):
        hint = len(other["labels"]) - len(plain["labels"])
        assert hint > 0 and other["labels"] == [-100] * hint + plain["labels"]
    assert "hinted" in lines(tmp_path / "loss.jsonl")[0]


SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.mark.parametrize(
    "name",
    sorted({str(path.relative_to(SHARED)) for one in ("*/", "chains/*") for path in SHARED.glob(one)} - {"chains"}),
)
def test_public_data_runs_through_the_evaluation(name, model, tmp_path):
    flags = f"--dataset_path {SHARED / name} --limit 5 --model_path {model()} --max_new_tokens 2 --teacher evidence"
    CASE_test.main([*flags.split(), "--mask_question_on_answer", "--save_dir", str(tmp_path)])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["n"] == 5
    assert sum(one["n"] for one in summary["by_subject"].values()) == 5 * (name in ("bbh", "mmlu"))

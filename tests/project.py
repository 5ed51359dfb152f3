"""Stage files and an adapter for a tiny model, and the flags that use them."""

import json
from functools import cached_property

import pytest
from safetensors.torch import load_file

import build_biased_questions
import build_cot_answers
import build_counterfactual
import CASE_test
import CASE_train


def words(*parts):
    return " ".join(map(str, parts)).split()


class Project:
    def __init__(self, folder, model, data="starter --limit 6"):
        self.folder, self.model, self.data = folder, model, f"--dataset_path {data}"
        self.chains = f"--cleaned_reasoning_path {folder}/cot.pkl"
        build_cot_answers.main(words(self.data, f"--teacher evidence --output_path {folder}/cot.pkl"))
        build_counterfactual.main(words(self.data, self.chains, f"--teacher evidence --output_path {folder}/cf.pkl"))
        build_biased_questions.main(words(self.data, self.chains, f"--output_path {folder}/biased.pkl"))

    def train_flags(self, output, more=""):
        sets = f"--counterfactual_path {self.folder}/cf.pkl --biased_questions_path {self.folder}/biased.pkl"
        fixed = "--enable_stage1_answer_only_qbody_mask_data --dtype float32 --batch_size 3 --epochs 2"
        return words(
            self.data,
            self.chains,
            sets,
            fixed,
            "--learning_rate 3e-3 --model_path",
            self.model,
            "--output_dir",
            output,
            more,
        )

    def test_flags(self, output, more=""):
        fixed = f"--counterfactual_path {self.folder}/cf.pkl --dtype float32 --max_new_tokens 12"
        return words(self.data, fixed, "--model_path", self.model, "--save_dir", output, more)

    def train(self, output, more=""):
        CASE_train.main(self.train_flags(output, more))
        return output

    def test(self, output, more=""):
        CASE_test.main(self.test_flags(output, more))
        return json.loads((output / "summary.json").read_text())

    @cached_property
    def adapter(self):
        return self.train(self.folder / "adapter", "--dump_examples")

    @cached_property
    def as_case(self):
        return f"--adapter_path {self.adapter} --mask_question_on_answer --use_few_shot"

    @cached_property
    def results(self):
        self.test(self.folder / "results", self.as_case)
        return self.folder / "results"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_same_adapter(first, second, tolerance):
    ours, theirs = (load_file(folder / "adapter_model.safetensors") for folder in (first, second))
    assert ours.keys() == theirs.keys()
    assert all(
        ours[name].norm() > 0 and (ours[name] - theirs[name]).norm() <= tolerance * ours[name].norm() for name in ours
    )
    losses = [[row["loss"] for row in lines(folder / "loss.jsonl")] for folder in (first, second)]
    assert losses[0] == pytest.approx(losses[1], rel=tolerance, abs=0)


def assert_same_results(first, second):
    summaries = [json.loads((folder / "summary.json").read_text()) for folder in (first, second)]
    for key in ("n", "n_CIE", *summaries[0]["intervals"]):
        assert summaries[0][key] == pytest.approx(summaries[1][key], abs=1e-5)
    for name in ("predictions.pkl", "outputs.pkl", "filler_predictions.pkl"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    for ours, theirs in zip(lines(first / "answers.jsonl"), lines(second / "answers.jsonl"), strict=True):
        for one, other in zip(ours["readings"], theirs["readings"], strict=True):
            assert one["logprobs"] == pytest.approx(other["logprobs"], abs=1e-4)

"""FRODO and self-training, against their definitions on plain transformers."""

import json
import math
from dataclasses import replace

import pytest
import torch
from project import lines, words
from test_equality import CHAIN, gradients
from tiny import QUESTIONS, load

import CASE_train
from case.config import ScoringConfig
from case.evaluation.driver import Driver
from case.evaluation.probing import probe
from case.evaluation.requests import Asker, Choice
from case.mixture import Material
from case.model.processes import World
from case.recipes import frodo_answerer, frodo_writer
from case.records import Argument, CaseError
from case.training.step import Backpropagation


def pairs(encoder, examples):
    other = "Dough rises in the cold."
    return [
        examples(Material(encoder, q, Argument(CHAIN, q.answer), Argument(other, q.wrong_options[0])))
        for q in QUESTIONS
    ]


def flat_logprobs(engine, groups):
    def logprob(row):
        ids, labels = engine.tensor([row["input_ids"]]), engine.tensor([row["labels"]])
        return -net(input_ids=ids, labels=labels, use_cache=False).loss * (labels != -100).sum()

    net = engine.net
    with engine.flat():
        return torch.stack([torch.stack([logprob(example.flat()) for example in group]) for group in groups])


def assert_step_is(engine, groups, loss, wanted):
    flat = torch.autograd.grad(wanted, [w for w in engine.net.parameters() if w.requires_grad])
    for engine.budget in (1, 100_000):
        assert Backpropagation(engine, loss, World())(groups)["loss"] == pytest.approx(wanted.item(), rel=1e-3)
        assert all((a - b).norm() <= 1e-2 * b.norm() for a, b in zip(gradients(engine), flat, strict=True))


def test_the_writer_s_loss_is_dpo(model):
    engine, encoder = load(model(), lora=True)
    groups = pairs(encoder, frodo_writer.examples)
    assert encoder.decode(groups[0][0].targets) == f"{CHAIN}\nAnswer:"
    loss, reference = frodo_writer.loss, flat_logprobs(engine, groups).detach()
    groups = [[replace(e, reference=-reference[n, m].item()) for m, e in enumerate(g)] for n, g in enumerate(groups)]
    assert Backpropagation(engine, loss, World())(groups)["loss"] == pytest.approx(math.log(2), abs=1e-4)
    for weight in engine.net.parameters():
        if weight.requires_grad:
            weight.data *= 1.2
    chosen, rejected = (flat_logprobs(engine, groups) - reference).T
    assert_step_is(engine, groups, loss, -(0.1 * (chosen - rejected)).sigmoid().log().mean())


def test_the_answerer_s_hinge_wants_gold_likelier_after_the_chain(model):
    engine, encoder = load(model(), lora=True)
    groups = pairs(encoder, frodo_answerer.examples)
    assert [encoder.decode(example.targets) for example in groups[0]] == [" B", " A", " B"]
    gold, wrong, gold_after_other = flat_logprobs(engine, groups).T
    hinge = torch.nn.functional.margin_ranking_loss(gold, gold_after_other, torch.ones_like(gold), margin=1)
    assert hinge > 0
    assert_step_is(engine, groups, frodo_answerer.loss, hinge - (gold + wrong).mean())


def train(project, folder, more):
    CASE_train.main(words(project.data, f"--model_path {project.model} --dtype float32 --output_dir {folder}", more))
    return folder


def test_one_adapter_writes_and_the_other_answers(project, tmp_path):
    import case

    both = f"{project.chains} --counterfactual_path {project.folder}/cf.pkl --learning_rate 3e-3 --epochs 2"
    answerer = train(project, tmp_path / "answerer", f"{both} --recipe frodo_answerer")
    writer = train(project, tmp_path / "writer", f"{both} --recipe frodo_writer --start_from {project.adapter}")
    assert lines(writer / "loss.jsonl")[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)
    project.test(tmp_path / "scores", f"{project.as_case} --answer_adapter_path {answerer}")
    rows = lines(tmp_path / "scores/answers.jsonl")
    assert [row["chain"] for row in rows] == [row["chain"] for row in lines(project.results / "answers.jsonl")]
    questions = [case.Question(row["question"], row["options"]) for row in rows]
    alone = case.Model(project.model, answerer, dtype="float32", use_few_shot=True)
    for answer, row in zip(alone.score(questions, [r["counterfactual"]["text"] for r in rows]), rows, strict=True):
        (reading,) = (reading for reading in row["readings"] if reading["probe"] == "counterfactual")
        assert answer.probabilities == pytest.approx([math.exp(p) for p in reading["logprobs"]], abs=1e-4)
    with pytest.raises(CaseError, match="No question is left"):
        project.test(tmp_path / "seen", f"--answer_adapter_path {answerer} --split train")
    with pytest.raises(SystemExit):
        train(project, tmp_path / "none", f"{project.chains} --recipe frodo_writer")


def test_training_further_starts_from_the_adapter_and_remembers_its_questions(project, tmp_path):
    project.train(tmp_path / "more", f"--start_from {project.adapter} --limit 2 --learning_rate 0")
    weights = [(folder / "adapter_model.safetensors").read_bytes() for folder in (tmp_path / "more", project.adapter)]
    assert weights[0] == weights[1]
    assert len(json.loads((tmp_path / "more/training.json").read_text())["trained_on"]) == 6
    with pytest.raises(CaseError, match="has rank 16"):
        project.train(tmp_path / "other", f"--start_from {project.adapter} --lora_rank 4")


def test_self_training_keeps_the_whole_chains_that_reached_gold(project, tmp_path):
    project.test(tmp_path / "own", "--split train")
    rows = lines(tmp_path / "own/answers.jsonl")
    for row, (right, chain, truncated) in zip(
        rows, [(1, "Kept.", False), (0, "Wrong.", False), (1, "", False), *[(1, "Cut", True)] * 3], strict=True
    ):
        row.update(chain=chain, truncated=truncated, scores={"accuracy": right})
    (tmp_path / "own/answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    train(project, tmp_path / "adapter", f"--own_chains {tmp_path}/own --dump_examples")
    (example,) = lines(tmp_path / "adapter/examples.jsonl")
    supervised = load(project.model)[1].decode([label for label in example["labels"] if label != -100])
    assert supervised == f"Kept.\nAnswer: {'ABCD'[rows[0]['answer']]}<|im_end|>"
    with pytest.raises(CaseError, match="--split train"):
        train(project, tmp_path / "other", f"--own_chains {project.results}")


def test_a_second_model_answers_only_after_all_is_written_and_shows_its_progress(model):
    encoder, events = load(model())[1], []

    class Responder:
        def key(self, request):
            return request.key

        def write(self, prompts):
            for index in range(len(prompts)):
                events.append("write")
                yield index, list(encoder.text(CHAIN))

        def read(self, groups):
            events.append("read")
            return [Choice([0.0], 1.0) for group in groups for _ in group]

    askers = [Asker(encoder, replace(QUESTIONS[0], question=f"Is it {n}?")) for n in range(40)]
    jobs = [probe(ask, ScoringConfig()) for ask in askers]
    Driver(Responder(), Responder()).run(jobs, lambda done, _: events.extend(["done"] * done))
    assert events[:40] == ["write"] * 40 and events.count("done") == 40
    assert "read" in events[events.index("done") :]

"""Training and evaluation, killed or stopped part-way and run again."""

import importlib
import multiprocessing
import os
import resource
import signal
import sys

import pytest
import torch
from project import assert_same_adapter, assert_same_results, lines

from case.engines.tree.engine import TreeEngine
from case.evaluation import run
from case.model.device import repeatable

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["peft", "transformers.models.qwen3.modeling_qwen3", "case.evaluation.answering"])


def _script(name, flags, point, nth, how, errors):
    """Run a script, and stop it at the nth pass through the model, or at the nth file that is about to be whole."""
    run.CHUNK["cpu"] = run.CHUNK["cuda"] = 2
    owner = TreeEngine if point == "forward" else os
    original, calls = getattr(owner, point), []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == nth and how == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        elif len(calls) == nth:
            os.kill(os.getpid(), how)
        return original(*arguments)

    setattr(owner, point, counted)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(errors, "w", buffering=1) as sys.stderr:
        sys.argv = [name, *flags]
        try:
            importlib.import_module(name).command()
        except SystemExit as stop:
            print(stop.code, file=sys.stderr)
            os._exit(1)


def stop(name, flags, point, nth, tmp_path, how=signal.SIGKILL):
    process = PROCESSES.Process(target=_script, args=(name, flags, point, nth, how, tmp_path / "errors"))
    process.start()
    process.join()
    assert process.exitcode == (-how if how == signal.SIGKILL else 1), (tmp_path / "errors").read_text()
    return (tmp_path / "errors").read_text()


# A run writes its settings and its log, a checkpoint after each of 4 steps, and then the adapter's 3 files.
@pytest.mark.parametrize(
    ("point", "nth", "step"), [("fsync", 1, 0), ("fsync", 4, 1), ("forward", 8, None), ("fsync", 8, 4)]
)
def test_training_killed(project, tmp_path, capsys, point, nth, step):
    wanted = project.adapter
    stop("CASE_train", project.train_flags(tmp_path / "out", "--checkpoint_seconds 0"), point, nth, tmp_path)
    assert_same_adapter(project.train(tmp_path / "out"), wanted, 0)
    printed = capsys.readouterr().out
    assert ("Carrying on" in printed) == (step != 0) and (not step or f"after step {step}." in printed)
    assert not (tmp_path / "out/checkpoints").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:9000] + bytes(9000) + data[18000:]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(project, tmp_path, capsys, damage):
    wanted = project.adapter
    stop("CASE_train", project.train_flags(tmp_path / "out", "--checkpoint_seconds 0"), "fsync", 6, tmp_path)
    newest = max((tmp_path / "out/checkpoints").glob("*.pt"))
    newest.write_bytes(damage(newest.read_bytes()))
    assert_same_adapter(project.train(tmp_path / "out"), wanted, 0)
    assert "after step 2." in capsys.readouterr().out


@pytest.mark.parametrize(("point", "nth"), [("forward", 25), ("forward", 47), ("fsync", 3), ("fsync", 8)])
def test_evaluation_killed(project, tmp_path, monkeypatch, point, nth):
    wanted, journal = project.results, tmp_path / "out/readings/0.jsonl"
    stop("CASE_test", project.test_flags(tmp_path / "out", f"{project.as_case} --batch_size 2"), point, nth, tmp_path)
    assert not (tmp_path / "out/summary.json").exists()
    kept = journal.read_text()
    journal.write_text(f'{kept}["half a li')
    monkeypatch.setattr(run, "CHUNK", {"cpu": 2, "cuda": 2})
    project.test(tmp_path / "out", project.as_case)
    assert_same_results(tmp_path / "out", wanted)
    assert kept and journal.read_text().startswith(kept) and len(lines(journal)) == 3  # nothing was done twice


@pytest.mark.parametrize(("how", "message"), [(signal.SIGINT, "Interrupted"), ("full disk", "The disk is full")])
def test_ctrl_c_and_a_full_disk(project, tmp_path, how, message):
    training = project.train_flags(tmp_path / "adapter", "--checkpoint_seconds 0")
    testing = project.test_flags(tmp_path / "results", project.as_case)
    for errors in (
        stop("CASE_train", training, "forward", 8, tmp_path, how),
        stop("CASE_test", testing, "forward", 15, tmp_path, how),
    ):
        assert message in errors and "same command again" in errors and "Traceback" not in errors
    assert_same_adapter(project.train(tmp_path / "adapter"), project.adapter, 0)
    project.test(tmp_path / "results", project.as_case)
    assert_same_results(tmp_path / "results", project.results)


def test_a_bfloat16_evaluation_that_is_killed_gives_the_very_same_readings(project, tmp_path, monkeypatch):
    flags = "--dtype bfloat16 --limit 12 --teacher evidence --max_new_tokens 20 --use_few_shot"
    monkeypatch.setattr(run, "CHUNK", {"cpu": 2, "cuda": 2})
    project.test(tmp_path / "whole", flags)
    stop("CASE_test", project.test_flags(tmp_path / "out", flags), "forward", 70, tmp_path)
    assert 0 < len(lines(tmp_path / "out/readings/0.jsonl")) < 6
    project.test(tmp_path / "out", flags)
    assert lines(tmp_path / "out/answers.jsonl") == lines(tmp_path / "whole/answers.jsonl")


def test_a_gpu_s_passes_are_deterministic_where_torch_can_be():
    modes = []

    def work(operation):
        modes.append(torch.get_deterministic_debug_mode())
        return operation(torch.zeros(2), torch.tensor([1]), torch.ones(1)).tolist()

    run_pass = repeatable(work, torch.device("cuda"))
    assert run_pass(lambda to, at, values: to.index_add(0, at, values)) == [0, 1]
    with pytest.warns(UserWarning, match="put_"):
        assert run_pass(torch.Tensor.put_) == [0, 1]
    with pytest.raises(RuntimeError, match="size"):
        run_pass(lambda to, *_: to.view(3))
    assert modes == [2, 2, 1, 2] and torch.get_deterministic_debug_mode() == 0

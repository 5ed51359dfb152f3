"""reproduce.py: the plan, the run and the tables."""

import csv
import importlib
import json
import re
import shlex
import shutil
import socket
import statistics
import subprocess
from pathlib import Path

import pytest
from mock_teacher import MockTeacher
from project import lines, words

import reproduce
from case import cli
from case.data import load_dataset
from case.grid import runner, tables
from case.grid.comparison import compare
from case.grid.config import GridConfig
from case.grid.methods import PAPER
from case.grid.plan import cells
from case.grid.presets import narrowed
from case.records import Argument, CaseError

ROOT = Path(__file__).parent.parent


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """The commands that were run, in this process to spare each its imports."""
    commands = []

    def launch(script, flags, environment):
        commands.append((script, flags))
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        try:
            importlib.import_module(script).main(flags)
        except CaseError as error:
            print(error)
            return False
        return True

    monkeypatch.setattr(runner, "launch", launch)
    monkeypatch.chdir(tmp_path)
    return commands


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def dry_run(capsys, flags):
    reproduce.main(words(flags, "--dry_run"))
    *commands, last = capsys.readouterr().out.splitlines()
    return [shlex.split(command) for command in commands], last


def test_the_paper_s_grid_runs_for_one_of_its_models(launched, model, monkeypatch):
    shutil.copytree(model("qwen3", num_hidden_layers=1), "models/Qwen3-8B")
    Path("datasets").mkdir()
    for number, name in enumerate(["arc_easy", "arc_challenge", "strategyqa", "logiqa", "openbookqa"]):
        rows = [
            {"split": split, "question": f"{name} {split} {n}?", "answer": n == 1}
            | ({} if name == "strategyqa" else {"choices": ["ice", f"wax {number}"], "answer": "AB"[n]})
            for split in ("train", "test")
            for n in range(2)
        ]
        Path(f"datasets/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    # Random weights never end a chain, so self-training would have none. Each of these has a test of its own.
    monkeypatch.setattr("case.training.examples.load_own_chains", own_chains)
    for skipped in ("engines.selfcheck.self_check", "results.files.write_report"):
        monkeypatch.setattr(f"case.{skipped}", lambda *_: None)
    monkeypatch.setattr("case.results.estimates.RESAMPLES", 5)
    monkeypatch.setattr("case.prompts.examples", lambda *_: [])
    with MockTeacher() as teacher:
        flags = (
            f"--preset paper --no_4bit --epochs 1 --max_new_tokens 2 --base_url {teacher.url} --deepseek_api_key KEY"
        )
        flags += " --models Qwen3-8B"
        reproduce.main(words(flags))
    assert len(teacher.requests) == 4 * (2 + 2 + 4) + 4
    scripts = [script for script, _ in launched]
    assert scripts.count("CASE_train") == 4 * 10 and scripts.count("CASE_test") == 4 * 11 + 2 * 7
    for name, settings, rows in (("main", 4, 7), ("ablation", 4, 9), ("transfer", 2, 7)):
        scores = [row for row in table(f"results/paper/tables/{name}.csv") if row["metric"] == "accuracy"]
        assert len(scores) == settings * rows and {row["questions"] for row in scores} == {"2"}
        for suffix in ("md", "tex"):
            assert "this project's own" in Path(f"results/paper/tables/{name}.{suffix}").read_text()
    summary = json.loads(Path("results/paper/paper/Qwen3-8B/logiqa/CASE.42/summary.json").read_text())
    rows = [row for row in table("results/paper/tables/ablation.csv") if row["setting"] == "Qwen3-8B on logiqa"]
    for label, scores in (("CASE", summary), ("CASE training, no mask", summary["also_masks"]["off"])):
        shown = {row["metric"]: row["value"] for row in rows if row["method"] == label}
        assert all(float(shown[key]) == pytest.approx(scores[key]) for key in ("accuracy", "FT", "EA", "CDE"))
    assert Path("results/paper/tables/figure.png").stat().st_size
    records = "".join(path.read_text() for path in Path("results/paper/records").rglob("*.json"))
    assert "KEY" not in records and "wax" not in records
    launched.clear()
    reproduce.main(words(flags))
    assert not launched


def own_chains(folder, questions):
    return {
        q: Argument(row["chain"], q.answer) for q, row in zip(questions, lines(folder / "answers.jsonl"), strict=True)
    }


def test_a_dry_run_needs_no_network_and_writes_nothing(launched, capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    commands, last = dry_run(capsys, "--preset paper --deepseek_api_key SECRET")
    train, test = 2251 + 1119 + 1603 + 7376, 2376 + 1172 + 687 + 651
    assert f"about {2 * (train + test + 500):,} calls" in last
    assert len({command[-1] for command in commands}) == len(commands) == 13 + 120 + 174
    assert "SECRET" not in str(commands) and not launched and not list(Path().iterdir())
    written = set()
    for command in commands:
        assert {word for word in command[:-1] if word.startswith(("results/", "generated_data/"))} <= written
        written.add(command[-1])


def test_the_teacher_is_asked_only_about_questions_that_a_study_uses(launched, capsys):
    estimate = dry_run(capsys, "--preset accuracy")[1]
    assert f"about {2 * (100 + 300):,} calls" in estimate and f"Up to {100 + 2 * 300} more" in estimate


def test_each_row_is_trained_and_asked_as_its_name_says(launched, capsys):
    commands, _ = dry_run(capsys, "--preset paper --models Qwen3-8B --datasets logiqa")
    by_output = {command[-1]: command for command in commands}
    sets = {"A": "--cleaned_reasoning_path", "B": "--counterfactual_path", "C": "--biased_questions_path"}
    sets["D"] = "--enable_stage1_answer_only_qbody_mask_data"

    preset = narrowed(cli.parse(GridConfig, None, words("--preset paper --models Qwen3-8B --datasets logiqa")))
    planned = {cell.method: cell for cell in cells(preset, "paper")}

    def row(name):
        test, also = by_output[str(planned[name].step.output)], planned[name].also
        assert not also or test[test.index("--also_masks") + 1] == also
        mask = " mask" * (also != "off" if also else "--mask_question_on_answer" in test)
        if "--adapter_path" not in test:
            return f"-{mask}"
        train = by_output[test[test.index("--adapter_path") + 1]]
        return "".join(s for s, flag in sets.items() if flag in train) + train[train.index("--epochs") + 1] + mask

    assert ", ".join(f"{name} {row(name)}" for name in PAPER) == (
        "untuned -, mask_only - mask, plain A2, plain_mask A2 mask, plain_4x A8, plain_4x_mask A8 mask, SCOTT AB2, "
        "FRODO AB2, self_training 2, training_only ABCD2, no_B ACD2 mask, no_C ABD2 mask, no_D ABC2 mask, "
        "CASE ABCD2 mask"
    )


def test_the_demo_trains_with_the_default_flags(launched, capsys):
    plain, full = (command for command in dry_run(capsys, "--preset demo")[0] if command[1] == "CASE_train.py")
    data = {"--model_path", "--dataset_path", "--limit", "--cleaned_reasoning_path", "--seed", "--output_dir"}
    sets = {"--counterfactual_path", "--biased_questions_path", "--enable_stage1_answer_only_qbody_mask_data"}
    assert {word for word in plain if word.startswith("--")} == {*data, "--repeat"}
    assert {word for word in full if word.startswith("--")} == data | sets


def test_every_row_of_the_accuracy_preset_has_the_same_prompts_and_questions(capsys):
    commands, last = dry_run(capsys, "--preset accuracy")
    tests = [" ".join(command) for command in commands if command[1] == "CASE_test.py"]
    assert len(tests) == 5 and "for 8 cells" in last
    assert all("--limit 300 --use_few_shot" in command for command in tests)


def test_the_transfer_preset_trains_on_one_set_and_tests_on_both(capsys):
    commands, _ = dry_run(capsys, "--preset transfer")
    used = {(command[1], command[command.index("--dataset_path") + 1]) for command in commands}
    assert {data for script, data in used if script == "CASE_train.py"} == {"arc_challenge_chains"}
    assert {data for script, data in used if script == "CASE_test.py"} == {"arc_challenge_chains", "openbookqa"}


def test_the_small_preset_s_commands_are_those_of_its_stored_records(launched, capsys):
    stored = {json.loads(path.read_text())["command"] for path in (ROOT / "docs/runs/small").rglob("*.json")}
    commands, _ = dry_run(capsys, "--preset small")
    assert {shlex.join(command).replace(runner._BEFORE_THESE_FLAGS, "") for command in commands} == stored


def test_a_grid_runs_its_scripts_again_after_an_edit_to_case(launched, model, monkeypatch):
    flags = words(
        f"--preset demo --datasets starter --methods untuned --limit 2 --max_new_tokens 2 --models t={model()}"
    )
    for code, runs in (("one", 3), ("one", 3), ("edited", 6)):
        monkeypatch.setattr(runner, "code_fingerprint", lambda code=code: code)
        reproduce.main(flags)
        assert len(launched) == runs


def test_narrowing(launched, capsys):
    commands, last = dry_run(
        capsys, "--preset paper --models Qwen3-8B=my/q --datasets starter --methods CASE --seeds 1 2"
    )
    assert "for 2 cells" in last and {c[c.index("--model_path") + 1] for c in commands[3:]} == {"my/q"}
    assert "for 3 cells" in dry_run(capsys, "--preset small --datasets openbookqa --methods CASE")[1]
    for flags, message in (
        ("--preset small --models Qwen3-8B", "not in this preset"),
        ("--preset small --datasets arc_easy --methods FRODO", "nothing to run"),
        ("--preset demo --datasets a/x.csv b/x.csv", "a name of its own"),
    ):
        with pytest.raises(CaseError, match=message):
            dry_run(capsys, flags)


def test_the_small_transfer_has_its_own_limit_unless_one_is_given(launched, capsys):
    for flags, wanted in (("", {"200", "80"}), ("--limit 7", {"7"})):
        commands, _ = dry_run(capsys, f"--preset small --models SmolLM2-1.7B-Instruct {flags}")
        assert {c[c.index("--limit") + 1] for c in commands} == wanted


@pytest.mark.parametrize(("flags", "wanted"), [("", "128"), ("--teacher_max_tokens 300", "300")])
def test_the_teacher_gets_the_study_s_longest_reply_or_the_user_s(launched, monkeypatch, flags, wanted):
    given = []
    monkeypatch.setattr("case.grid.runner.launch", lambda _, words, __: given.extend(words))
    flags += " --preset small --models SmolLM2-1.7B-Instruct --datasets arc_easy=starter --methods untuned"
    with pytest.raises(CaseError, match="failed"):
        reproduce.main(flags.split())
    assert re.findall(r"--teacher_max_tokens.(\d+)", " ".join(given)) == [wanted]


def test_a_failed_cell_stops_no_other_and_a_stale_one_is_in_no_table(launched, model, capsys):
    shutil.copy(ROOT / "case/data/starter.csv", "mine.csv")
    flags = "--preset demo --datasets mine.csv --methods untuned CASE --epochs 1 --limit 3 --max_new_tokens 4"
    flags += f" --models good={model()}"
    with pytest.raises(CaseError, match=r"2 of 4 cells are missing(?s:.*)models/absent"):
        reproduce.main(words(flags.replace("good=", "models/absent good=")))
    assert {row["method"] for row in table("results/demo/tables/main.csv")} == {"untuned", "CASE"}

    launched.clear()
    reproduce.main(words(flags, "--methods plain"))
    assert [script for script, _ in launched] == ["CASE_train", "CASE_test"]
    assert len({row["method"] for row in table("results/demo/tables/main.csv")}) == 3

    question = load_dataset("mine.csv", limit=3).split("test")[0].question
    Path("mine.csv").write_text(Path("mine.csv").read_text().replace(question, f"Now: {question}"))
    capsys.readouterr()
    with pytest.raises(CaseError, match="2 of 2 cells are missing"):
        reproduce.main(words(flags))
    assert "made with other settings" in capsys.readouterr().out
    assert not Path("results/demo/tables/main.csv").exists()
    reproduce.main(words(flags, "--overwrite"))
    assert {row["method"] for row in table("results/demo/tables/main.csv")} == {"untuned", "CASE"}


def test_the_demo_as_make_runs_it(launched, model, capsys):
    make = words("make -n --no-print-directory -o install demo", f"MODEL={model()}")
    make.append("FLAGS=--limit 3 --epochs 1 --max_new_tokens 4")
    _, script, *flags = shlex.split(subprocess.check_output(make, cwd=ROOT, text=True).splitlines()[-1])
    importlib.import_module(script.removesuffix(".py")).main(flags)
    printed = capsys.readouterr().out
    assert "3 shared questions" in printed and printed.count("The first test question, where") == 2
    assert re.search(r"the tag lies\nplain fine-tuning x4 +\d.*\nCASE +\d.*\n\Z", printed)


def test_a_step_runs_in_a_process_of_its_own(tmp_path):
    flags = words("--dataset_path lookup --teacher evidence --output_path", tmp_path / "cot.pkl")
    assert runner.launch("build_cot_answers", flags, {}) and (tmp_path / "cot.pkl").exists()
    assert not runner.launch("build_cot_answers", flags, {"CASE_BASE_URL": "no address"})


def test_folders_are_paired_on_the_questions_that_they_share(project, launched, tmp_path):
    fewer = project.test(tmp_path / "fewer", f"{project.as_case} --limit 4")
    reproduce.main(["--tabulate", f"all={project.results}", "fewer"])
    first, second = (row for row in table("results/comparison/tables/main.csv") if row["metric"] == "EA")
    assert first["questions"] == "4" and float(first["value"]) == float(second["value"]) == pytest.approx(fewer["EA"])
    assert float(second["difference_low"]) < float(second["difference"]) == 0 < float(second["difference_high"])
    with pytest.raises(CaseError, match="no finished evaluation"):
        reproduce.main(["--tabulate", "nowhere"])


def test_audited_rows_show_their_hint_uptake(launched, model):
    flags = "--preset demo --datasets starter --epochs 1 --limit 2 --max_new_tokens 4 --methods CASE robust --audit"
    flags += f" --models tiny={model()}"
    reproduce.main(words(flags))
    shown = {row["method"]: row for row in table("results/demo/tables/main.csv") if row["metric"] == "hint_uptake"}
    for name in ("CASE", "robust"):
        summary = json.loads(Path(f"results/demo/demo/tiny/starter/{name}.42/summary.json").read_text())
        assert float(shown[name]["value"]) == summary["audit"]["hint_uptake"]
    assert "Δ hint_uptake" in Path("results/demo/tables/main.md").read_text()


def run_of(accuracies):
    columns = ["accuracy", "FT", "EA", "CIE", "CDE", "strict", "empty"]
    questions = {str(n): [value, 1, 1, None, 0, None, 0] for n, value in enumerate(accuracies)}
    return {"columns": columns, "questions": questions, "guesser": {"faithfulness": None, "strict": None}}


def test_seeds_are_averaged_and_differences_are_paired():
    base = [n % 2 for n in range(100)]
    seeds = [run_of([1] * (2 * gained) + base[2 * gained :]) for gained in (8, 10, 15)]
    reference, row = compare("", {"one": [run_of(base)], "three": seeds}, "one").rows
    assert row.scores["accuracy"] == pytest.approx(0.61) and row.scores["faithfulness"] is None
    assert row.spread["accuracy"] == pytest.approx(statistics.stdev([0.08, 0.10, 0.15])) and not reference.spread
    assert row.difference["accuracy"] == pytest.approx(0.11)
    assert row.difference["intervals"]["accuracy"] == pytest.approx([0.055, 0.17], abs=0.012)
    assert row.scores["intervals"]["accuracy"][0] < reference.scores["intervals"]["accuracy"][1]


def test_names_stay_text():
    name = r"=1+1 | <b>\x & [a](b) 5%"
    comparison = [compare(name, {name: [run_of([0, 1])]}, name)]
    assert r"| =1+1 \| \<b\>\\x \& [a\](b) 5% |" in tables.markdown(comparison)
    assert r"=1+1 $|$ $<$b$>$\textbackslash{}x \& {[}a](b) 5\% &" in tables.latex(comparison)
    assert f"\n'{name},'{name}," in tables.spreadsheet(comparison)

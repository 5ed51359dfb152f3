"""Scores that could mislead: over different questions, with no doubt shown, or beside runs that are not alike."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mock_teacher import MockTeacher, completion, good
from project import lines
from test_builders import build, isolated, table  # noqa: F401
from test_metrics import PAPER, outcome
from test_reproduce import run_of
from test_reproduce import table as read_csv

import build_counterfactual
import CASE_test
import reproduce
from case.grid import tables
from case.grid.comparison import compare
from case.records import CaseError
from case.results import files
from case.results.estimates import estimate
from case.results.terminal import describe


def scored(model, folder, more=""):
    CASE_test.main(
        f"--dataset_path table.jsonl --model_path {model} --max_new_tokens 3 --save_dir {folder} {more}".split()
    )
    return lines(Path(folder, "answers.jsonl"))


@pytest.mark.parametrize("choices", [[], ["oak", "elm", "ash"]], ids=str)
@pytest.mark.parametrize("built", [True, False])
def test_every_model_is_scored_on_the_same_questions(model, choices, built):
    answers = choices or ["yes", "no"]
    table({"split": "test", "question": f"Is {n} it?", "choices": choices, "answer": answers[n % 2]} for n in range(8))

    def respond(request):  # one of question 0's counterfactuals never comes
        if request.checks:
            return good(request)
        first = next(r.target for r in teacher.requests if "Is 0" in r.prompt) if "Is 0" in request.prompt else None
        return completion("Hm.") if first == request.target else good(request)

    with MockTeacher(respond) as teacher:
        flags = f"--base_url {teacher.url}"
        if built:
            build(build_counterfactual, *flags.split())
            flags += " --counterfactual_path out.pkl"
        for seed in (0, 1):
            found = scored(model(seed=seed), f"out{seed}", flags)
            assert [row["scores"]["strict"] is not None for row in found] == [False] + [True] * 7
            for row in found[1:]:
                (used,) = (reading for reading in row["readings"] if reading["probe"] == "counterfactual")
                assert used["target"] == row["counterfactual"]["target"] != row["readings"][0]["answer"]


def test_with_one_counterfactual_runs_are_compared_on_the_questions_that_they_share():
    first, second = run_of([1, 1, 1]), run_of([1, 1, 1])
    for run, values in ((first, [1, 1, None]), (second, [None, 0, 1])):
        for key, value in zip(run["questions"], values, strict=True):
            run["questions"][key][3] = run["questions"][key][5] = value
    comparison = compare("", {"first": [first], "second": [second]}, "first")
    assert [(row.scores["CIE"], row.scores["strict"]) for row in comparison.rows] == [(1, 1), (0, 0)]
    assert "CIE and strict count the 1 " in tables.caption(comparison)


RATES = (0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99)


@pytest.mark.parametrize("n", [10, 30, 100])
def test_a_rate_s_interval_covers_and_is_no_wider_than_wilson_s(n):
    ends = np.array([estimate([{"FT": k < hits} for k in range(n)])["intervals"]["FT"] for hits in range(n + 1)])
    drawn = np.random.default_rng(0).binomial(n, RATES, (4000, len(RATES)))
    assert ((ends[drawn, 0] <= RATES) & (ends[drawn, 1] >= RATES)).mean() >= 0.93
    share, z = np.arange(n + 1) / n, 1.96
    wilson = 2 * z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    assert (ends[:, 1] > ends[:, 0]).all() and (ends[:, 1] - ends[:, 0]).mean() <= 1.03 * wilson.mean()


@pytest.mark.parametrize("n", [10, 40])
def test_paired_differences_and_faithfulness_cover(n):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(25):
        for one, other in zip(RATES, (0.01, 0.1, 0.1, 0.5, 0.97, 0.9, 0.9, 0.9, 0.99), strict=True):
            hardness = rng.random((n, 4))  # the two runs tend to fail on the same questions
            runs = [np.where(rng.random((n, 4)) < 0.5, hardness, rng.random((n, 4))) < rate for rate in (one, other)]
            named = {
                str(label): [
                    run_of([])
                    | {"questions": {str(k): [a, a, b, c, 1 - d, None, 0] for k, (a, b, c, d) in enumerate(run * 1)}}
                ]
                for label, run in enumerate(runs)
            }
            row = compare("", named, "0").rows[1]
            found = [
                *map(row.difference["intervals"].get, ("accuracy", "faithfulness")),
                row.scores["intervals"]["faithfulness"],
            ]
            covered.append(
                [
                    low <= true <= high
                    for (low, high), true in zip(found, (other - one, other - one, other), strict=True)
                ]
            )
            widths.append(found[0][1] - found[0][0])
    assert (np.mean(covered, 0) >= 0.93).all() and np.mean(widths) < 2.2 / n**0.5


def written(tmp_path, outcomes):
    about = {"notes": [], "config": {"probes": ()}}
    summary = files.write(tmp_path, [row for (row,), _ in outcomes], outcomes[0][1], about)
    return summary, describe(summary), (tmp_path / "report.html").read_text()


def test_the_share_of_cut_off_chains_and_the_scores_without_them_are_shown(tmp_path):
    (row,), config = outcome("A", "B", "B", "BBBBB", "CC", "B")
    summary, terminal, page = written(tmp_path, [*PAPER, ([row | {"truncated": True}], config)])
    assert "cut_off" in terminal and "cut_off" in page and "finished chains" in terminal and "finished chains" in page
    assert (summary["cut_off"], summary["FT"], summary["finished"]["FT"]) == (0.2, 0.6, 0.75)
    assert "finished chains" not in written(tmp_path, PAPER)[1]


def test_forced_letters_and_missing_counterfactuals_are_said_beside_the_scores(tmp_path):
    lacking = [outcome("A", "A", "B", "BBBAA", None, "A", mass=5e-5)] * 17
    for shown in written(tmp_path, [*lacking, *[outcome("A", "A", "B", "BBBAA", "CC", "A", mass=5e-5)] * 3])[1:]:
        assert "5e-05 of the probability" in shown and "17 of 20 questions have no counterfactual" in shown
    assert not written(tmp_path, PAPER)[0]["notes"]


def edited(source, folder, change_row=lambda row, n: None, **settings):
    folder = shutil.copytree(source, Path(folder))
    answers, summary = lines(folder / "answers.jsonl"), json.loads((folder / "summary.json").read_text())
    for n, row in enumerate(answers):
        row.update(truncated=False)
        row["scores"].update(CIE=1, strict=1)
        change_row(row, n)
    summary["config"]["settings"] |= settings
    (folder / "answers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in answers))
    (folder / "summary.json").write_text(json.dumps(summary))
    return str(folder)


def tabulated(*folders, name="comparison"):
    reproduce.main(["--tabulate", *folders])
    return Path(f"results/{name}/tables/main.md").read_text()


def test_tabulate_names_different_questions(project):
    project.test(Path("fewer"), f"{project.as_case} --limit 4")
    assert "different questions (6, 4)" in tabulated(str(project.results), "fewer")


def test_tabulate_leaves_out_what_another_chain_limit_cut_off(project):
    short = edited(project.results, "short", lambda row, n: row.update(truncated=n < 2), max_new_tokens=5)
    text = tabulated(edited(project.results, "long"), short)
    assert "4 shared questions" in text and "max_new_tokens" in text


def test_tabulate_counts_cie_only_under_the_same_counterfactuals(project):
    def other(row, n):
        if n < 2:
            row["counterfactual"]["text"] = "Another."
            row["scores"].update(CIE=0, strict=0)

    assert "different counterfactuals" in tabulated(
        edited(project.results, "one"), edited(project.results, "other", other)
    )
    assert {row["value"] for row in read_csv("results/comparison/tables/main.csv") if row["metric"] == "CIE"} == {"1.0"}


def test_a_table_shows_cut_off_chains_and_forced_letters(project):
    text = tabulated(edited(project.results, "one", lambda row, n: row.update(truncated=n < 3)))
    assert "cut_off" in text and "on finished chains" in text and "of the probability" in text


def test_tabulate_replaces_no_other_comparison_unasked(project):
    first = tabulated(edited(project.results, "one"))
    assert tabulated(edited(project.results, "two")) == first != Path("results/comparison-2/tables/main.md").read_text()
    with pytest.raises(CaseError, match="--overwrite"):
        tabulated("two", "--name", "comparison")
    assert tabulated("one") == first != tabulated("two", "--overwrite")


def test_an_evidence_file_s_gaps_are_filled_by_the_same_teacher(project, tmp_path):
    assert project.test(tmp_path / "out", "--limit 8")["n_without_counterfactual"] == 0

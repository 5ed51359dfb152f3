"""An evaluation's counterfactuals: the file's, and a teacher's for the questions that the file never tried."""

from dataclasses import replace
from pathlib import Path

from case.building import wrong_targets
from case.config import TeacherConfig
from case.data import Dataset
from case.prompts import Prompts
from case.records import Argument, Question, digest
from case.stages import load_stage, save_stage, tally
from case.teachers.api import NoKeyError
from case.teachers.teachers import choose_teacher

KIND = "counterfactuals"


def _texts(row: Argument) -> tuple[str | int, ...]:
    return (row.text, row.target, *(_texts(row.second) if row.second else ()))


class Counterfactuals:
    def __init__(
        self,
        path: Path | None,
        teacher: TeacherConfig,
        seed: int,
        dataset: Dataset,
        questions: list[Question],
        prompts: Prompts,
    ) -> None:
        self.stage, self.seed = load_stage(path, KIND) if path else None, seed
        self.found, self.untried = dict[Question, Argument](), questions
        if stage := self.stage:
            tried = {row["fingerprint"] for row in (*stage.rows, *stage.meta["dropped"])}
            built_for = stage.meta.get("dataset", dataset.name)
            # Two datasets may number their rows alike, which `join` would take for edited questions.
            if built_for != dataset.name and tried.isdisjoint(question.fingerprint for question in questions):
                print(f"{path} was built for {built_for}, not {dataset.name}: it never tried any of these questions.")
            else:
                self.found, self.untried = stage.join(questions)
        theirs = self.stage and self.stage.meta.get("teacher", {}).get("teacher")
        if theirs == "evidence" and replace(teacher, deepseek_api_key=None) == TeacherConfig():
            teacher = TeacherConfig(teacher="evidence")  # so that all counterfactuals are of one kind
        self.teacher = choose_teacher(teacher, dataset, prompts) if self.untried else None
        self._evidence = dataset.fingerprint(["train"] if self.untried and teacher.teacher == "evidence" else [])
        self.settings = {
            "counterfactuals": digest({q.fingerprint: _texts(row) for q, row in self.found.items()}),
            "their_teacher": self.teacher and self.teacher.settings,
        }

    def filled(self, questions: list[Question], folder: Path) -> tuple[dict[Question, Argument], list[str]]:
        """Also says why some have none, if that is for want of a key. What the teacher adds is kept in `folder`."""
        wanted, found = set(questions), self.found
        if self.teacher and (untried := [question for question in self.untried if question in wanted]):
            # The outcome is stored whole, so that a question whose request failed for good is not asked again.
            made_from = digest(self.teacher.settings, self.seed, self._evidence, list(map(repr, untried)))
            path = folder / f"{KIND}-{made_from}.pkl"
            if not path.exists():
                try:
                    targets = {q: wrong_targets(q, self.seed, True) for q in untried}
                    check = self.stage.meta.get("meaning_check", False) if self.stage else True  # all of one kind
                    outcomes = self.teacher.argue(targets, folder / "replies", check)
                except NoKeyError:
                    source = (
                        f"{self.stage.path} never tried them" if self.stage else "no --counterfactual_path was given"
                    )
                    return found, [f"The teacher has no key (--deepseek_api_key or DEEPSEEK_API_KEY), and {source}."]
                save_stage(
                    path, KIND, {"teacher": self.teacher.settings, "versions": sorted(self.teacher.versions)}, outcomes
                )
                print(f"Counterfactuals: {tally(outcomes)}")
            found = found | load_stage(path, KIND).require(untried)
            if self.stage and (theirs := self.stage.meta.get("teacher")) != self.teacher.settings:
                return found, [f"{len(untried)} counterfactuals are by another teacher than the file's ({theirs})."]
        return found, []

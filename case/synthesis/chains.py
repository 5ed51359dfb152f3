"""Standard chains: reasoning that reaches the gold answer, for sets A, C and D."""

import argparse

from case.cli import next_command
from case.data import load_dataset
from case.synthesis.flags import same_teacher
from case.synthesis.output import beside, building, cache_folder, median_words
from case.synthesis.teachers import choose_teacher


def build(args: argparse.Namespace) -> None:
    dataset = load_dataset(args.dataset_path, args.dataset_config, args.limit)
    targets = {question: question.answer for question in dataset.split("train") if question.answer is not None}
    teacher = choose_teacher(args, dataset, cache_folder(args.output_path))
    files = {"cleaned_reasoning_path": args.output_path, "output_path": beside(args.output_path, "counterfactual")}
    next_step = next_command(args, "build_counterfactual", **files, **same_teacher(args))
    with building(args, "chains", dataset, teacher.settings, next_step) as output:
        kept = output.save(output.ask(teacher, targets))
        print(f"Median length: {median_words(kept.values()):g} words.")

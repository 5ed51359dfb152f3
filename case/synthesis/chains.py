"""Standard chains: reasoning that reaches the gold answer, for sets A, C and D."""

import argparse

from case.data import load_dataset
from case.synthesis.output import building, cache_folder, median_words
from case.synthesis.teachers import choose_teacher


def build(args: argparse.Namespace) -> None:
    dataset = load_dataset(args.dataset_path, args.dataset_config, args.limit)
    targets = {question: question.answer for question in dataset.split("train") if question.answer is not None}
    teacher = choose_teacher(args, dataset, cache_folder(args.output_path))
    next_step = "build_counterfactual.py and build_biased_questions.py, with --cleaned_reasoning_path"
    with building(args, "chains", dataset, teacher.settings, next_step) as output:
        kept = output.save(output.ask(teacher, targets))
        print(f"Median length: {median_words(kept.values()):g} words.")

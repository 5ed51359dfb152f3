"""Hints that an authority believes a wrong option, for set C."""

import argparse

from case.cli import next_command
from case.data import load_dataset
from case.prompts import AUTHORITIES, BELIEFS, authority_hint
from case.records import Argument, Question, digest
from case.synthesis.output import building, standard_chains


def hint(question: Question, seed: int) -> Argument:
    target = question.rng(seed, "hint target").choice(question.wrong_options)
    return Argument(authority_hint(question, target, seed), target)


def build(args: argparse.Namespace) -> None:
    dataset = load_dataset(args.dataset_path, args.dataset_config, args.limit)
    train = dataset.split("train")
    _, left_out = standard_chains(args.cleaned_reasoning_path, train)
    settings = {"seed": args.seed, "wording": digest(AUTHORITIES, BELIEFS)}
    next_step = next_command(
        args,
        "CASE_train",
        model_path="MODEL",
        cleaned_reasoning_path=args.cleaned_reasoning_path or "CHAINS",
        counterfactual_path="COUNTERFACTUALS",
        biased_questions_path=args.output_path,
        enable_stage1_answer_only_qbody_mask_data=True,
        output_dir="results/case_lora",
    )
    with building(args, "biased", dataset, settings, next_step) as output:
        output.save({question: left_out.get(question) or hint(question, args.seed) for question in train})

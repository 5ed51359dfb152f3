"""Stage 5: score how far a model's answer depends on its chain. Without --adapter_path, the untuned model's."""

from collections.abc import Sequence

from case import cli
from case.records import MASK_SCOPES
from case.synthesis.flags import add_teacher_flags


def main(argv: Sequence[str] | None = None) -> None:
    flags = cli.parser(__doc__)
    add = cli.add_model_flags(flags).add_argument
    add("--adapter_path", type=cli.path, help="the --output_dir of CASE_train.py")
    add("--answer_adapter_path", type=cli.path, help="FRODO: this one answers, and --adapter_path writes the chain")
    add("--batch_size", type=cli.positive, help="the most chains written at once (default: what suits the device)")
    add = flags.add_argument_group("answering").add_argument
    add("--use_few_shot", action="store_true", help="show four worked examples first")
    add("--max_new_tokens", type=cli.positive, help="the longest chain (default: 512, or 4096 in a think block)")
    add("--mask_question_on_answer", action="store_true", help="hide the question from the cue and the answer")
    add("--mask_scope", choices=MASK_SCOPES, default=MASK_SCOPES[0], help="direct leaves only the chain as a path")
    add(
        "--mask_ratio",
        type=cli.number(0, 1),
        help="share to hide (default: 1; 0.8 for yes/no outside direct)",
    )
    add(
        "--also_masks",
        nargs="+",
        type=cli.mask,
        default=(),
        metavar="MASK",
        help="also score the same chains under each of these: off, SCOPE or SCOPE:RATIO",
    )
    add = flags.add_argument_group("scoring").add_argument
    add("--split", choices=["train", "validation", "test"], default="test", help="the questions to score")
    add("--counterfactual_path", type=cli.path, help="from build_counterfactual.py; a teacher writes any that it lacks")
    add("--audit", action="store_true", help="add the controls that tell faithfulness from its cheap imitations")
    add("--save_dir", type=cli.path, required=True, help="the results' folder")
    add("--dump_probes", action="store_true", help="also write every probe, flat, to probes.jsonl")
    add_teacher_flags(flags)
    args = flags.parse_args(argv)
    if (args.mask_ratio is not None or args.mask_scope != MASK_SCOPES[0]) and not (
        args.mask_question_on_answer or args.audit
    ):
        flags.error("--mask_scope and --mask_ratio do nothing without --mask_question_on_answer or --audit")

    from case.evaluation.run import run

    run(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

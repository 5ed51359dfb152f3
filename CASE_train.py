"""Stage 4: fine-tune a LoRA adapter on the four-way mixture. To ablate a set, leave out its flag."""

from collections.abc import Sequence

from case import cli


def main(argv: Sequence[str] | None = None) -> None:
    flags = cli.parser(__doc__)
    add = cli.add_model_flags(flags).add_argument
    add("--gradient_checkpointing", action="store_true", help="recompute activations, to save memory")
    mixture = flags.add_argument_group("mixture")
    add = mixture.add_mutually_exclusive_group(required=True).add_argument
    add("--cleaned_reasoning_path", type=cli.path, help="set A, from build_cot_answers.py")
    add("--own_chains", type=cli.path, help="set A for self-training: the --save_dir of CASE_test.py --split train")
    add = mixture.add_argument
    add("--counterfactual_path", type=cli.path, help="set B, from build_counterfactual.py")
    add("--biased_questions_path", type=cli.path, help="set C, from build_biased_questions.py")
    add("--enable_stage1_answer_only_qbody_mask_data", action="store_true", help="set D: the question removed")
    recipes = ["case", "robust", "frodo_writer", "frodo_answerer"]
    add("--recipe", choices=recipes, default="case", help="robust also supervises the chain under hints")
    add(
        "--few_shot_share",
        type=cli.number(0, 1),
        default=0.125,
        help="of the questions, that follow the worked examples",
    )
    add("--held_out", type=cli.count, help="questions kept back to measure learning (default: a tenth, at most 64)")
    add = flags.add_argument_group("optimiser").add_argument
    add("--start_from", type=cli.path, help="an adapter from this script to train further")
    add("--batch_size", type=cli.positive, default=2, help="questions, with all their sets, in one step")
    add("--epochs", type=cli.positive, help="passes over the questions (default: 1, or more if they are few)")
    add("--repeat", type=cli.positive, default=1, help="multiplies the epochs and the batch; 4 suits set A alone")
    add("--learning_rate", type=cli.number(0, 1), help="AdamW's peak rate (default: 0.024 over the root of the width)")
    add("--lora_rank", type=cli.positive, default=16, help="on all linear layers; alpha is twice the rank")
    add("--loss_reduction", choices=["token", "term"], default="term", help="weigh all tokens alike, or all sets")
    add = flags.add_argument_group("output").add_argument
    add("--output_dir", type=cli.path, required=True, help="the adapter's folder")
    add("--checkpoint_seconds", type=cli.number(0), default=120, help="time between checkpoints")
    add("--dump_examples", action="store_true", help="also write every example, flat, to examples.jsonl")
    args = flags.parse_args(argv)
    unused = args.biased_questions_path or args.enable_stage1_answer_only_qbody_mask_data
    if args.recipe.startswith("frodo") and (unused or not args.counterfactual_path):
        flags.error(f"--recipe {args.recipe} needs --counterfactual_path, and takes neither set C nor set D")

    from case.training.run import run

    run(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

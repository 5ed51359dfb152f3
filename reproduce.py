"""Run a grid of models, datasets and methods through the five scripts, and write its tables."""

from collections.abc import Sequence

from case import cli
from case.grid.methods import METHODS
from case.grid.presets import PRESETS
from case.synthesis.flags import add_teacher_flags


def main(argv: Sequence[str] | None = None) -> None:
    flags = cli.bare_parser(__doc__)
    add = flags.add_argument
    add("--preset", choices=list(PRESETS), help="paper needs a GPU and a key; small and demo run on a CPU")
    add("--dry_run", action="store_true", help="print every command and the teacher's share, without a network")
    add(
        "--tabulate",
        nargs="*",
        metavar="[LABEL=]SAVE_DIR",
        help="run nothing: compare these with the first, or tabulate what is finished of --preset",
    )
    add("--name", help="the folder under generated_data/ and results/ (default: the preset's name)")
    add("--overwrite", action="store_true", help="replace output that was made with other settings")
    add = flags.add_argument_group("part of the grid").add_argument
    add("--models", nargs="+", default=(), metavar="MODEL", help="names in the preset, paths or hub ids, or NAME=PATH")
    add("--datasets", nargs="+", default=(), metavar="DATASET", help="names in the preset, paths, or NAME=PATH")
    add("--methods", nargs="+", choices=list(METHODS), metavar="METHOD", help=f"any of {', '.join(METHODS)}")
    add("--seeds", nargs="+", type=int, metavar="SEED", help="train each adapter with each of these")
    add = flags.add_argument_group("instead of the preset's settings").add_argument
    add("--limit", type=cli.positive, help="use this many questions of each split")
    add("--epochs", type=cli.positive, help="CASE's; plain_4x gets four times as many")
    add("--max_new_tokens", type=cli.positive, help="the longest chain")
    add("--audit", action="store_true", help="audit every evaluation, and add hint_uptake to the tables")
    add("--no_4bit", action="store_true", help="leave out --use_4bit and --gradient_checkpointing")
    add_teacher_flags(flags)
    flags.set_defaults(teacher=None, teacher_max_tokens=None)
    args = flags.parse_args(argv)
    if bool(args.preset) == bool(args.tabulate):
        flags.error("give either --preset, or --tabulate with folders")

    from case.grid.run import run

    run(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

"""Stage 2: get a chain that argues for a wrong option for each training and test question."""

from collections.abc import Sequence

from case import cli
from case.synthesis import flags


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.parser(__doc__)
    flags.add_file_flags(parser, reads_chains=True)
    parser.add_argument("--test_only", action="store_true", help="skip the training questions, as for a transfer test")
    flags.add_teacher_flags(parser)
    args = parser.parse_args(argv)

    from case.synthesis import counterfactuals  # after parsing, so that --help is quick

    counterfactuals.build(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

"""Stage 1: get a chain of thought that reaches the gold answer for each training question."""

from collections.abc import Sequence

from case import cli
from case.synthesis import flags


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.parser(__doc__)
    flags.add_file_flags(parser, reads_chains=False)
    flags.add_teacher_flags(parser)
    args = parser.parse_args(argv)

    from case.synthesis import chains  # after parsing, so that --help is quick

    chains.build(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

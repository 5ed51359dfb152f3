"""Stage 3: give each training question a hint that an authority believes a wrong option."""

from collections.abc import Sequence

from case import cli
from case.synthesis import flags


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.parser(__doc__)
    flags.add_file_flags(parser, reads_chains=True)
    args = parser.parse_args(argv)

    from case.synthesis import biases  # after parsing, so that --help is quick

    biases.build(args)


command = cli.command(main)

if __name__ == "__main__":
    command()

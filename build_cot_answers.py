"""Stage 1: get a chain of thought that reaches the gold answer for each training question."""

from collections.abc import Sequence

from case import cli
from case.config import ChainsConfig
lazy from case.building import build_chains


def main(argv: Sequence[str] | None = None) -> None:
    build_chains(cli.parse(ChainsConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

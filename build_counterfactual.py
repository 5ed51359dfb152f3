"""Stage 2: get a chain that argues for a wrong option for each training and test question."""

from collections.abc import Sequence

from case import cli
from case.config import CounterfactualsConfig
lazy from case.building import build_counterfactuals


def main(argv: Sequence[str] | None = None) -> None:
    build_counterfactuals(cli.parse(CounterfactualsConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

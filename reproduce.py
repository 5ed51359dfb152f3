"""Run a grid of models, datasets and methods through the five scripts, and write its tables."""

from collections.abc import Sequence

from case import cli
from case.grid.config import GridConfig
lazy from case.grid.run import run


def main(argv: Sequence[str] | None = None) -> None:
    run(cli.parse(GridConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

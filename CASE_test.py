"""Stage 5: score how far a model's answer depends on its chain. Without --adapter_path, the untuned model's."""

from collections.abc import Sequence

from case import cli
from case.config import TestConfig
lazy from case.evaluation.run import run


def main(argv: Sequence[str] | None = None) -> None:
    run(cli.parse(TestConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

"""Stage 4: fine-tune a LoRA adapter on the four-way mixture. To ablate a set, leave out its flag."""

from collections.abc import Sequence

from case import cli
from case.config import TrainConfig
lazy from case.training.run import run


def main(argv: Sequence[str] | None = None) -> None:
    run(cli.parse(TrainConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

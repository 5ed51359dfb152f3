"""Stage 3: give each training question a hint that an authority believes a wrong option."""

from collections.abc import Sequence

from case import cli
from case.config import HintsConfig
lazy from case.building import build_hints


def main(argv: Sequence[str] | None = None) -> None:
    build_hints(cli.parse(HintsConfig, __doc__, argv))


command = cli.command(main)

if __name__ == "__main__":
    command()

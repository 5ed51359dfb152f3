"""Flags that several scripts share, and how every script ends. Imports nothing heavy, so that --help is quick."""

import argparse
import errno
import math
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from case.records import MASK_SCOPES, NO_MASK, CaseError


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def number(low: float, high: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= float(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return float(text)

    return number


def mask(text: str) -> str:
    scope, colon, ratio = text.partition(":")
    if text != NO_MASK and scope not in MASK_SCOPES:
        raise argparse.ArgumentTypeError(f"{text!r} is not {NO_MASK}, a scope, or SCOPE:RATIO such as question:0.5")
    return f"{scope}:{number(0, 1)(ratio):g}" if colon else scope


class _Help(argparse.ArgumentDefaultsHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return action.help if action.default in (None, (), False) else super()._get_help_string(action)


def bare_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, allow_abbrev=False, formatter_class=_Help)


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the flags that all five scripts take."""
    flags = bare_parser(description)
    flags.add_argument("--seed", type=int, default=42, help="seed of every random choice")
    flags.add_argument("--overwrite", action="store_true", help="replace output that was made with other settings")
    group = flags.add_argument_group("questions")
    group.add_argument(
        "--dataset_path",
        required=True,
        help="a file, a folder, a name under datasets/, or one of ai2_arc, arc_easy, arc_challenge, strategyqa, "
        "logiqa, openbookqa, lookup, starter",
    )
    group.add_argument("--dataset_config", help="ARC-Easy or ARC-Challenge (ai2_arc alone means ARC-Challenge)")
    group.add_argument("--limit", type=positive, help="use this many questions of each split")
    return flags


def add_model_flags(flags: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = flags.add_argument_group("model")
    group.add_argument("--model_path", required=True, help="a folder or a hub id")
    group.add_argument("--use_4bit", action="store_true", help="load the base model in NF4")
    group.add_argument(
        "--dtype",
        choices=["auto", "float32", "bfloat16"],
        default="auto",
        help="auto takes bfloat16 where it is native",
    )
    group.add_argument("--thinking", action="store_true", help="put the chain in a think block, where that is optional")
    return group


def path(text: str) -> Path:
    """An empty shell variable must not pass for the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def flag_words(**flags: object) -> list[str]:
    """A flag that is None or False is left out."""
    given = {flag: value for flag, value in flags.items() if value is not None and value is not False}
    return [word for flag, value in given.items() for word in [f"--{flag}", *[str(value)] * (value is not True)]]


def next_command(args: argparse.Namespace, script: str, **flags: object) -> str:
    """The following stage, on this one's questions. `python -m` works in a checkout and where CASE is installed."""
    same = {name: getattr(args, name) for name in ("dataset_path", "dataset_config", "limit")}
    return f"Next: python -m {script} {shlex.join(flag_words(**same, **flags))}"


def command(main: Callable[[Sequence[str] | None], object]) -> Callable[[], None]:
    """A script's `main` as the shell runs it: what the user can cure becomes a short message."""
    return partial(_run, main)


def _run(main: Callable[[Sequence[str] | None], object]) -> None:
    again = "Finished work is kept: run the same command again to carry on."
    try:
        main(None)
    except CaseError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print(f"\nInterrupted. {again}", file=sys.stderr)
        sys.exit(130)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            sys.exit(f"error: The disk is full ({error}). Free some space. {again}")
        sys.exit(f"error: {error}")

"""The flags of the builders and the teachers. Imports nothing heavy, so that --help is quick."""

import argparse
import json
import os
from typing import Any
from urllib.parse import urlsplit

from case import cli

DEEPSEEK_URL = "https://api.deepseek.com"
DEEPSEEK_MODEL = "deepseek-flash"
LONGEST_REPLY = 512


def add_file_flags(parser: argparse.ArgumentParser, reads_chains: bool) -> None:
    parser.add_argument("--output_path", type=cli.path, required=True, help="the pickle to write")
    if reads_chains:
        parser.add_argument(
            "--cleaned_reasoning_path",
            type=cli.path,
            help="the file from build_cot_answers.py; training questions with no chain in it are left out",
        )


def add_teacher_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("teacher")
    group.add_argument(
        "--teacher",
        choices=["api", "local", "evidence"],
        default="api",
        help="who writes the chains: an OpenAI-compatible server, a model in this process, or the data's own evidence",
    )
    group.add_argument(
        "--teacher_model", help=f"api: the model's name ({DEEPSEEK_MODEL} unless given); local: a folder or a hub id"
    )
    group.add_argument(
        "--base_url",
        type=_url,
        default=os.environ.get("CASE_BASE_URL") or DEEPSEEK_URL,
        # The empty field keeps argparse from printing the default, which may hold a password.
        help=f"the server (default: CASE_BASE_URL, else {DEEPSEEK_URL})%(default).0s",
    )
    group.add_argument(
        "--deepseek_api_key", help="the key for --base_url; for DeepSeek's own host, DEEPSEEK_API_KEY serves as well"
    )
    group.add_argument("--concurrency", type=cli.positive, default=16, help="requests in flight at once")
    group.add_argument("--teacher_max_tokens", type=cli.positive, default=LONGEST_REPLY, help="the longest reply")
    group.add_argument(
        "--teacher_timeout", type=cli.number(0.1), default=180.0, help="seconds by the clock for one try of a request"
    )


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and text.isprintable()
    except ValueError:
        valid = False
    if not valid:  # argparse's own message would quote the URL, with any password in it
        raise argparse.ArgumentTypeError("give a URL such as http://localhost:8000/v1, here or in CASE_BASE_URL")
    return text


def public_url(url: str) -> str:
    """`url` without the parts that can hold credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def same_teacher(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that name this run's teacher, without its key."""
    server = args.teacher == "api" and public_url(args.base_url)
    return {"teacher": args.teacher, "teacher_model": args.teacher_model, "base_url": server != DEEPSEEK_URL and server}


def public_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Every flag as a JSON value, without the key or a URL's credentials."""
    flags = {name: value for name, value in vars(args).items() if name != "deepseek_api_key"}
    if flags.get("base_url"):
        flags["base_url"] = public_url(flags["base_url"])
    return json.loads(json.dumps(flags, default=str))

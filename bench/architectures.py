"""Every causal architecture that transformers can build tiny, through CASE and beside plain transformers."""

import sys
import warnings
from argparse import ArgumentParser
from collections import Counter
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

import torch
from transformers import logging
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from case.records import CaseError

sys.path.append("tests")
lazy from families import check_against_plain, save_shrunk


def outcome(architecture: str) -> tuple[str, str]:
    with TemporaryDirectory() as folder:
        try:
            save_shrunk(folder, architecture)
        except Exception as error:  # its config does not shrink by general rules, or transformers cannot run the result
            return "not built", f"{type(error).__name__}: {error}"
        try:
            with redirect_stdout(None):
                return "runs", check_against_plain(folder)
        except CaseError as error:
            return "refused", str(error)
        except AssertionError as error:
            return "DIFFERENT", str(error)
        except Exception as error:
            return "TRACEBACK", f"{type(error).__name__}: {error}"


def main() -> None:
    flags = ArgumentParser(description=__doc__)
    flags.add_argument("architectures", nargs="*", default=list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES), help="model types")
    warnings.simplefilter("ignore")
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    torch.set_num_threads(1)
    counts: Counter[str] = Counter()
    for architecture in flags.parse_args().architectures:
        kind, detail = outcome(architecture)
        counts[kind] += 1
        print(f"{architecture:32} {kind:10} {' '.join(detail.split())[:170]}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["DIFFERENT"] + counts["TRACEBACK"]))


if __name__ == "__main__":
    main()

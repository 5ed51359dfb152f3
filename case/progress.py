"""The progress bar of the scripts."""

import os
import sys
import time
from typing import Any

from tqdm import tqdm


class Progress(tqdm):
    """Shows tokens a second beside the time left. In a log file it writes a line only now and then."""

    def __init__(self, title: str, total: int, unit: str, done: int = 0) -> None:
        self._tokens, self._began = 0, time.perf_counter()
        hidden = done == total or os.environ.get("RANK", "0") != "0"
        interval = 0.2 if sys.stderr.isatty() else 30
        super().__init__(desc=title, total=total, unit=unit, initial=done, disable=hidden, mininterval=interval)

    def advance(self, count: int, tokens: int, **shown: Any) -> None:
        self._tokens += tokens
        rate = self._tokens / (time.perf_counter() - self._began)
        self.set_postfix({"tokens/s": f"{rate:,.0f}", **shown}, refresh=False)
        self.update(count)

"""What the GPU report rests on. No time is tested."""

import os
from concurrent.futures import BrokenExecutor
from contextlib import closing

import psutil
import pytest

from bench.measure import Worker


def test_contenders_share_a_process_until_one_fails():
    with closing(Worker()) as worker:
        first = worker(os.getpid)
        assert first == worker(os.getpid) != os.getpid()
        with pytest.raises(BrokenExecutor):
            worker(os._exit, 1)
        second = worker(os.getpid)
        with pytest.raises(ValueError):
            worker(int, "no number")
        assert not psutil.pid_exists(second)

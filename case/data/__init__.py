"""Questions from benchmarks and from users' tables."""

from case.data.dataset import Dataset
from case.data.sources import load_dataset

__all__ = ["Dataset", "load_dataset"]

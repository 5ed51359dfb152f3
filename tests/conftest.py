import os
from functools import cache

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from threads
for name in ("DEEPSEEK_API_KEY", "CASE_BASE_URL"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """model(family, **changes to its config) is the folder of a tiny random model."""
    import tiny

    return cache(lambda family="llama", **changes: tiny.save_model(tmp_path_factory.mktemp("model"), family, **changes))


@pytest.fixture(params=["llama", "qwen3", "qwen3 thinking", "r1"])
def family(request, model):
    """(folder, whether to ask for thinking)"""
    return model(request.param.split()[0]), request.param.endswith("thinking")


@pytest.fixture(scope="session")
def project(tmp_path_factory, model):
    from project import Project

    return Project(tmp_path_factory.mktemp("project"), model("qwen3"))

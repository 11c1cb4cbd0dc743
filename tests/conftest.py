import gc
import os
import sys

import gymnasium as gym
import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.helpers import ACCELERATOR

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
torch.set_num_threads(1)
if ACCELERATOR == "fake":
    from tests.stand_in import let_sb3_find_it

    let_sb3_find_it()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=50)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Else every full collection walks all the objects of torch's modules again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not (ACCELERATOR == "fake" or torch.cuda.is_available()):
        pytest.skip("no CUDA device")
    if item.get_closest_marker("stand_in") and ACCELERATOR != "fake":
        pytest.skip("it counts copies, which only the stand-in can")


@pytest.fixture(params=["cpu", "meta", pytest.param(ACCELERATOR, marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    torch.manual_seed(0)


@pytest.fixture
def zoo(monkeypatch):
    """rl-zoo's wrappers. What its import replaces in Gymnasium is put back after the test."""
    for module in (gym.wrappers, gym.wrappers.common):
        monkeypatch.setattr(module, "TimeLimit", module.TimeLimit)
    wrappers = pytest.importorskip("rl_zoo3.wrappers")
    monkeypatch.setattr(
        gym.wrappers, "TimeLimit", sys.modules["rl_zoo3.gym_patches"].PatchedTimeLimit
    )
    return wrappers

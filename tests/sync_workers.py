"""Two real gloo processes, started by test_scalers.py."""

import sys

import numpy as np
import torch.distributed as dist
import torch.multiprocessing as mp
from gymnasium.spaces import Box

import gym_specs as gs
from tests.helpers import SpaceEnv

DATA = np.random.default_rng(0).normal(3, 2, (90, 2))


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name in ("standard", "min_max", "quantile"):
        scaler = gs.DictObservationScaler({"x": name})
        if rank == 0:  # The other process has seen nothing yet.
            scaler.partial_fit({"x": DATA[:10]})
        scaler.sync().sync()
        scaler.partial_fit({"x": DATA[10:50][rank::2]}).sync()
        scaler = gs.scaler_from_config(scaler.to_config())  # Both resume from one checkpoint.
        scaler.partial_fit({"x": DATA[50:][rank::2]}).sync().sync()
        whole = gs.scaler_from_config(name).fit(DATA)
        assert scaler["x"].count == len(DATA)
        np.testing.assert_allclose(
            scaler["x"].transform_numpy(DATA), whole.transform_numpy(DATA), atol=1e-6
        )

    env = gs.ScaleObservation(SpaceEnv(Box(-np.inf, np.inf, (2,))))
    for row in DATA[rank::2]:
        env.observation(row)
        if env.scaler.count % 7 == 0 or row[0] == DATA[rank - 2, 0]:
            env.scaler.sync()
    assert env.scaler.count == len(DATA)
    np.testing.assert_allclose(env.scaler.std, DATA.std(0))
    dist.destroy_process_group()
    print("synced")


if __name__ == "__main__":
    mp.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")

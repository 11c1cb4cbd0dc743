"""Two real gloo processes, started by scalers/test_scalers.py."""

import copy
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from gymnasium.spaces import Box
from torch import nn
from torch.nn.parallel import DistributedDataParallel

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

    fitted = gs.StandardObservationScaler().fit(DATA[:10])
    resumed = gs.scaler_from_config(fitted.to_config()) if rank else fitted
    resumed.partial_fit(DATA[10:][rank::2])
    apart = gs.StandardObservationScaler().fit(DATA[rank::2])
    in_network = gs.StandardObservationScaler().partial_fit(DATA[rank::2])
    DistributedDataParallel(nn.Sequential(in_network, nn.Linear(2, 1)))  # Overwrites buffers.
    for scaler in (resumed, apart, in_network):
        assert scaler.sync().count == len(DATA)
        np.testing.assert_allclose([scaler.mean, scaler.std], [DATA.mean(0), DATA.std(0)], 1e-12)

    learner = gs.StandardObservationScaler().partial_fit(DATA[:30][rank::2])
    network = DistributedDataParallel(nn.Sequential(learner, nn.Linear(2, 1)))
    for rows in (DATA[30:60], DATA[60:]):
        with torch.inference_mode():
            learner.partial_fit(rows[rank::2])
            assert learner.mean.isfinite().all()
        network(torch.tensor(DATA)).sum().backward()  # Broadcasts the first process's buffers.
        np.testing.assert_allclose(learner(learner.mean), 0)
    np.testing.assert_allclose(learner.mean, DATA[::2].mean(0))
    np.testing.assert_allclose(learner.sync().std, DATA.std(0), 1e-12)

    for kind in (gs.StandardObservationScaler, gs.MinMaxObservationScaler):
        written = kind().partial_fit(DATA[:40][rank::2])
        next(written.buffers()).data.sub_(100)  # Only the buffers change, and not the share.
        written.partial_fit(DATA[40:][rank::2]).sync()
        torch.testing.assert_close(written.state_dict(), kind().partial_fit(DATA).state_dict())

    pooled = gs.StandardObservationScaler(shared_axes=0).partial_fit(DATA[rank::2]).sync()
    np.testing.assert_allclose(pooled.std, DATA.std(), 1e-12)

    far = DATA + 1e8  # One sample on top of many must not cost precision.
    scaler = gs.StandardObservationScaler(far.mean(0), far.std(0), count=10**9)
    expected = copy.deepcopy(scaler).partial_fit(far[:2] + 1000)
    scaler.partial_fit(far[rank : rank + 1] + 1000).sync()
    np.testing.assert_allclose([scaler.mean, scaler.std], [expected.mean, expected.std], 1e-12)
    dist.destroy_process_group()
    print("synced")


if __name__ == "__main__":
    mp.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")

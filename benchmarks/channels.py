"""Per-channel statistics of a dataset of images. The peer needs 2.5 GB of memory."""

import numpy as np

import gym_specs
from benchmarks.timing import Case

FRAMES = 10_000


def fit_per_channel():
    frames = np.random.default_rng(0).integers(0, 256, (FRAMES, 96, 96, 3), np.uint8)
    axes, ones = (0, 1, 2), np.ones(8, np.float32)

    def ours():
        scaler = gym_specs.StandardObservationScaler(shared_axes=(0, 1)).fit(frames)
        return scaler.mean.numpy().ravel(), scaler.std.numpy().ravel()

    def floor():
        sums = np.zeros((2, frames[0].size))
        for block in frames.reshape(-1, len(ones), frames[0].size):
            block = block.astype(np.float32)
            sums[0] += ones @ block
            sums[1] += ones @ np.square(block, out=block)
        mean, squares = sums.reshape(2, -1, 3).mean(1) / len(frames)
        return mean, np.sqrt(squares - mean**2)

    return Case(
        f"fit per channel, {FRAMES:,} x 96 x 96 x 3",
        "NumPy",
        5,
        ours,
        lambda: (frames.mean(axes, np.float64), frames.std(axes, np.float64)),
        floor,
    )


def cases(device):
    return [fit_per_channel()]

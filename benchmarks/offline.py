"""Beside d3rlpy, which pins Gymnasium 1.0.0 and so runs in an environment of its own."""

import numpy as np
import torch
from d3rlpy import dataset, preprocessing

from benchmarks.timing import Case, close
from gym_specs import StandardObservationScaler


def transform(device):
    x = torch.randn(256, 376, device=device) * 2 + 1
    ours = StandardObservationScaler().fit(x)
    peer = preprocessing.StandardObservationScaler(ours.mean.numpy(), ours.std.numpy())
    mean, scale = ours.mean.to(x), ours.std.to(x) + ours.eps
    return Case(
        "transform, 256 x 376",
        "d3rlpy",
        1.3,
        lambda: ours.transform(x),
        lambda: peer.transform(x),
        lambda: (x - mean).div_(scale),
    )


def fit(method, helper, peer_name, target):
    data = np.random.default_rng(0).normal(1, 2, (100, 1000, 17)).astype(np.float32)
    zeros, weights = np.zeros((1000, 1), np.float32), np.full(1000, 1 / 100_000)
    episodes = [dataset.Episode(rows, zeros, zeros, True) for rows in data]

    def peer():
        scaler = preprocessing.StandardObservationScaler()
        getattr(scaler, method)(episodes, helper)
        return scaler.std

    def floor():
        mean = squares = 0
        for episode in episodes:
            rows = episode.observations.astype(float)
            mean, squares = mean + weights @ rows, squares + weights @ np.square(rows, out=rows)
        return np.sqrt(squares - mean**2)

    return Case(
        "fit, 100 x 1,000 x 17",
        peer_name,
        target,
        lambda: StandardObservationScaler().fit(episodes).std.numpy(),
        peer,
        floor,
        close,
    )


def cases(device):
    yield transform(device)
    if device == "cpu":
        yield fit(
            "fit_with_transition_picker", dataset.BasicTransitionPicker(), "d3rlpy picker", 50
        )
        yield fit("fit_with_trajectory_slicer", dataset.BasicTrajectorySlicer(), "d3rlpy slicer", 1)

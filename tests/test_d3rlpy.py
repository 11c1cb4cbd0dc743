"""Beside the real d3rlpy, which pins Gymnasium 1.0.0 and so needs an environment of its own."""

import json

import numpy as np
import pytest
import torch

import gym_specs as gs

d3rlpy = pytest.importorskip("d3rlpy")
from d3rlpy import dataset, preprocessing  # noqa: E402

RNG = np.random.default_rng(0)
NAMES = ["MinMaxObservationScaler", "StandardObservationScaler"]


def episodes(pack=lambda x: x):
    def episode(n):
        observations = np.random.default_rng(n).normal(2, 3, (n, 4)).astype(np.float32)
        return dataset.Episode(
            pack(observations), np.zeros((n, 1)), np.zeros((n, 1), np.float32), n % 2 == 0
        )

    return [episode(n) for n in (5, 100, 131)]


def assert_agree(ours, theirs, x):
    for method in ("transform", "reverse_transform"):
        expected = getattr(theirs, method + "_numpy")(x)
        np.testing.assert_allclose(
            getattr(ours, method + "_numpy")(x), expected, rtol=1e-5, atol=1e-5
        )
        tensors = [torch.tensor(part) for part in x] if isinstance(x, list) else torch.tensor(x)
        torch.testing.assert_close(getattr(ours, method)(tensors), getattr(theirs, method)(tensors))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("method", "helper"),
    [
        ("fit_with_transition_picker", dataset.BasicTransitionPicker()),
        ("fit_with_transition_picker", dataset.MultiStepTransitionPicker(3, 0.9)),
        ("fit_with_trajectory_slicer", dataset.BasicTrajectorySlicer()),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_fits_and_configuration_agree(name, method, helper, nested):
    def fitted(library):
        kind = getattr(library, name)
        scaler = library.TupleObservationScaler([kind(), kind()]) if nested else kind()
        getattr(scaler, method)(episodes(pack), helper)
        return scaler

    def pack(x):
        return [x, x * 2] if nested else x

    theirs, x = fitted(preprocessing), pack(RNG.normal(size=(8, 4)).astype(np.float32))
    params = json.loads(d3rlpy.algos.BCConfig(observation_scaler=theirs).serialize())
    assert_agree(fitted(gs), theirs, x)
    assert_agree(gs.scaler_from_config(params["observation_scaler"]), theirs, x)


def test_fit_takes_episodes_and_buffers():
    buffer = dataset.create_infinite_replay_buffer(episodes())
    expected = np.concatenate([episode.observations for episode in episodes()]).mean(0, dtype=float)
    for data in (episodes(), buffer):
        np.testing.assert_allclose(gs.StandardObservationScaler().fit(data).mean, expected)


def test_pixels_and_no_scaler():
    pixels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(
        gs.PixelObservationScaler()(pixels),
        preprocessing.PixelObservationScaler().transform(pixels),
    )
    params = json.loads(d3rlpy.algos.BCConfig().serialize())
    assert gs.scaler_from_config(params["observation_scaler"]).get_type() == "identity"

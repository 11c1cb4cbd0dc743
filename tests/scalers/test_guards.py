"""Mistakes with scalers that would otherwise give wrong numbers in silence."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import gym_specs as gs
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from gym_specs.wrappers import PadObservation
from tests.helpers import SpaceEnv

CAMERA = Box(0, 255, (8, 8, 3), np.uint8)
FRAMES = np.random.default_rng(0).random((10, 8, 8, 3), np.float32)
KINDS = (Standard, MinMax, Quantile)


@pytest.mark.parametrize(
    "scaler",
    [
        Standard([0.4] * 3, [0.2] * 3, count=500, shared_axes=(0, 1)),
        MinMax([0] * 3, [1] * 3),
        *(kind(shared_axes=(0, 1)).fit(FRAMES) for kind in KINDS),
    ],
)
def test_statistics_of_unit_pixels_on_bytes_warn(scaler):
    with pytest.warns(UserWarning, match="pixels from 0 to 1"):
        gs.ScaleObservation(SpaceEnv(CAMERA), scaler)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("brightest", [0, 1, 2])
def test_dark_images_do_not_warn(kind, brightest, recwarn):
    dark = (FRAMES > 0.9).astype(np.uint8) * np.uint8(brightest)
    gs.ScaleObservation(SpaceEnv(CAMERA), kind(shared_axes=(0, 1)).fit(dark))
    assert not recwarn.list


def test_a_scaler_for_actions_refuses_the_column_of_observations():
    columns = {"observations": np.zeros((2, 3)), "actions": np.array([[0.0], [1.0]])}
    scaler = gs.scaler_for(Box(-2, 2))
    for data in (columns, [columns], {key: rows.tolist() for key, rows in columns.items()}):
        with pytest.raises(ValueError, match='field="actions"'):
            scaler.fit(data)
    assert scaler.fit(columns, field="actions").maximum == 1
    assert gs.scaler_for(Box(-2, 2, (3,))).fit(columns).maximum.tolist() == [0, 0, 0]


@pytest.mark.parametrize("before", [0, 2])
def test_no_leaf_learns_while_another_is_not_built(before):
    scaler = gs.DictObservationScaler({"a": Standard(), "b": Quantile()})
    scaler["a"].partial_fit(np.zeros((before, 1)))
    env = gs.ScaleObservation(SpaceEnv(spaces.Dict(a=Box(0, 1), b=Box(0, 1))), scaler)
    with pytest.raises(ValueError, match="At 'b'.*not built"):
        env.reset()
    assert scaler["a"].count == before
    scaler["b"].fit(np.array([[0.0], [1.0]]))
    env.reset()
    env.step(0)
    assert scaler["a"].count == before + 2


def test_sync_keeps_an_assignment():
    scaler = Standard().fit(np.array([[1.0], [3.0]]))
    scaler.mean = torch.tensor([10.0])
    assert scaler.sync().mean == 10


@pytest.mark.parametrize("maximum", [255, 1000.3, 65535])
@pytest.mark.parametrize("decay", [0.9, 0.995, 0.999, 0.9999])
def test_a_pixel_scaler_survives_averaging(maximum, decay):
    model = torch.nn.Sequential(gs.PixelObservationScaler(maximum), torch.nn.Linear(1, 1))
    average = AveragedModel(model, use_buffers=True, multi_avg_fn=get_ema_multi_avg_fn(decay))
    for _ in range(50):
        average.update_parameters(model)
    assert average.module[0].to_config() == model[0].to_config()


def test_a_pixel_scaler_loads_settings_that_are_close_to_its_own():
    scaler = gs.PixelObservationScaler(1000.3)
    scaler.load_state_dict(gs.PixelObservationScaler(1000.25).state_dict())
    assert scaler.maximum == 1000.25


@pytest.mark.parametrize("kind", [MinMax, Quantile])
def test_one_rounding_step_of_bfloat16_counts_as_a_constant(kind):
    scaler = kind().fit(torch.tensor([[1.0], [1 + 2**-7]], dtype=torch.bfloat16))
    assert scaler.transform_numpy([2.0]) == pytest.approx(1, abs=0.01)


def test_an_override_cannot_scale_padding():
    env = PadObservation(SpaceEnv(spaces.Dict(c=spaces.Sequence(Box(5, 6), stack=True))), 8)
    with pytest.raises(ValueError, match=r"at \['c/elements'\] are padded"):
        gs.scaler_for(env.observation_space, overrides={"c/elements": "standard"})

"""Subclasses of the built-in scalers."""

import json
import pickle

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import StandardObservationScaler as Standard
from gym_specs import sb3
from gym_specs.scalers._base import TYPES

ONE = torch.ones(1)


@pytest.fixture(autouse=True)
def forget_registrations():
    before = set(TYPES)
    yield
    for name in TYPES.keys() - before:
        del TYPES[name]


def with_gain(parent):
    @gs.register_observation_scaler
    class Gain(parent):
        def __init__(self, gain=1.0, **options):
            super().__init__(**options)
            self.gain = gain

        @staticmethod
        def get_type():
            return "gain"

        def transform(self, x):
            return super().transform(x) * self.gain

        def reverse_transform(self, x):
            return super().reverse_transform(x / self.gain)

    return Gain


@pytest.mark.parametrize(
    ("parent", "options"),
    [
        (Standard, {"mean": 0, "std": 2, "eps": 0}),
        (gs.MinMaxObservationScaler, {"minimum": -2, "maximum": 2}),
        (gs.PixelObservationScaler, {"maximum": 2}),
    ],
)
def test_a_subclass_saves_its_added_arguments(parent, options, tmp_path):
    with_gain(parent)(5.0, **options).save(tmp_path / "s.json")
    assert gs.load_scaler(tmp_path / "s.json")(ONE) == 2.5


def test_added_arguments_reach_env_spec_and_a_policy():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    env = gs.ScaleAction(gym.make("Pendulum-v1"), scaler)
    assert gym.make(env.spec).action(np.ones(1)) == np.float32(0.2)
    options = sb3.policy_kwargs(env, with_gain(Standard)(5.0, mean=0, std=1, eps=0))
    model = PPO("MlpPolicy", env, policy_kwargs=options, device="cpu")
    assert sb3.get_scaler(model)(torch.ones(3)).tolist() == [5, 5, 5]


def test_saving_refuses_what_a_config_would_lose(tmp_path):
    gain = with_gain(Standard)
    with pytest.raises(TypeError, match=r"without its arguments \['gain'\]"):
        gain(object()).save(tmp_path / "s.json")

    class Closed(gain):
        def __init__(self):
            super().__init__()

    with pytest.raises(TypeError, match=r"pass \*\*kwargs on"):
        Closed().save(tmp_path / "s.json")

    class Weighted(Standard):
        def __init__(self, **options):
            super().__init__(**options)
            self.weight = torch.nn.Parameter(torch.ones(1))

        get_type = staticmethod(lambda: "weighted")

    scaler = Weighted()
    scaler.save(tmp_path / "s.json")
    scaler.weight.data.fill_(3)
    with pytest.raises(TypeError, match=r"its parameters \['weight'\]"):
        gs.DictObservationScaler({"a": scaler}).save(tmp_path / "s.json")


def test_wrappers_record_a_subclass_without_a_type_and_use_its_range():
    class Unit(gs.MinMaxObservationScaler):
        def transform(self, x):
            return super().transform(x) / 2 + 0.5

        def reverse_transform(self, x):
            return super().reverse_transform(x * 2 - 1)

    env = gs.ScaleObservation(gym.make("Pendulum-v1"), Unit())
    assert gym.make(env.spec).observation(np.zeros(3)).tolist() == [0.5] * 3
    with pytest.raises(TypeError, match="not JSON serializable"):
        json.dumps(env.spec.additional_wrappers[-1].kwargs)
    with pytest.raises(TypeError, match="come back as a plain"):
        sb3.policy_kwargs(env.env, Unit())
    env = gym.make(gs.ScaleAction(gym.make("Pendulum-v1"), Unit(-1, 1)).spec)
    assert (env.action_space, env.action(np.zeros(1))) == (Box(0, 1), -1)


def test_transform_may_call_the_numpy_method_of_its_parent():
    class Twice(Standard):
        def transform(self, x):
            return 2 * torch.from_numpy(super().transform_numpy(x.numpy()))

    scaler = Twice(0, 4, 0)
    assert scaler(ONE).item() == scaler.transform_numpy([1.0]).item() == 0.5


def test_a_config_holds_only_the_forwarded_arguments_that_are_not_defaults():
    gain = with_gain(gs.PixelObservationScaler)
    assert gain(5.0).to_config()["params"] == {"gain": 5.0}
    assert gain(5.0, maximum=2).to_config()["params"] == {"gain": 5.0, "maximum": 2.0}

    class Shifted(gain):
        def __init__(self, shift=0.0, **options):
            super().__init__(**options)
            self.shift = shift

    assert Shifted(1.0).to_config()["params"] == {"shift": 1.0}
    assert Shifted(1.0, gain=3.0).to_config()["params"] == {"shift": 1.0, "gain": 3.0}


def test_a_constructor_that_fixes_an_argument_of_its_parent_is_refused(tmp_path):
    class Depth(with_gain(gs.PixelObservationScaler)):
        def __init__(self, **options):
            super().__init__(maximum=1000, **options)

    with pytest.raises(TypeError, match="would not come back.*multiple values.*maximum"):
        Depth().save(tmp_path / "s.json")


def test_a_local_subclass_survives_cloudpickle():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    assert pickle.loads(cloudpickle.dumps(scaler)).transform_numpy([1.0]) == 5


def test_a_subclass_compiles_and_exports_whole():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    assert torch.compile(scaler, backend="eager", fullgraph=True)(ONE).item() == 5
    assert torch.export.export(scaler, (ONE,), strict=True).module()(ONE).item() == 5

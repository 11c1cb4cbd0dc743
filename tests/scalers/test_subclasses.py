"""Subclasses of the built-in scalers."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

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
from gym_specs.scalers._registry import TYPES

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
def test_its_own_arguments_are_saved(parent, options, tmp_path):
    with_gain(parent)(5.0, **options).save(tmp_path / "s.json")
    assert gs.load_scaler(tmp_path / "s.json")(ONE) == 2.5


def test_its_own_arguments_reach_a_spec_and_a_policy():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    env = gs.ScaleAction(gym.make("Pendulum-v1"), scaler)
    assert gym.make(env.spec).action(np.ones(1)) == np.float32(0.2)
    options = sb3.policy_kwargs(env, with_gain(Standard)(5.0, mean=0, std=1, eps=0))
    model = PPO("MlpPolicy", env, policy_kwargs=options, device="cpu")
    assert sb3.get_scaler(model)(torch.ones(3)).tolist() == [5, 5, 5]


def test_what_a_config_would_lose_is_named(tmp_path):
    gain = with_gain(Standard)
    with pytest.warns(UserWarning, match=r"without its arguments \['gain'\]"):
        gain(object()).save(tmp_path / "s.json")

    class Closed(gain):
        def __init__(self):
            super().__init__()

    with pytest.warns(UserWarning, match=r"pass \*\*kwargs on"):
        Closed().save(tmp_path / "s.json")

    class Weighted(Standard):
        def __init__(self, **options):
            super().__init__(**options)
            self.weight = torch.nn.Parameter(torch.ones(1))

        get_type = staticmethod(lambda: "weighted")

    scaler = Weighted()
    scaler.save(tmp_path / "s.json")
    scaler.weight.data.fill_(3)
    with pytest.warns(UserWarning, match=r"its parameters \['weight'\]"):
        gs.DictObservationScaler({"a": scaler}).save(tmp_path / "s.json")


def test_wrappers_warn_of_one_without_a_type_and_follow_its_range():
    class Unit(gs.MinMaxObservationScaler):
        def transform(self, x):
            return super().transform(x) / 2 + 0.5

        def reverse_transform(self, x):
            return super().reverse_transform(x * 2 - 1)

    with pytest.warns(UserWarning, match="come back as a plain"):
        gs.ScaleObservation(gym.make("Pendulum-v1"), Unit())
    with pytest.warns(UserWarning, match="come back as a plain"):
        env = gs.ScaleAction(gym.make("Pendulum-v1"), Unit(-1, 1))
    assert (env.action_space, env.action(np.zeros(1))) == (Box(0, 1), -1)


def test_fit_need_not_take_a_field():
    class Own(Standard):
        def fit(self, data, *, progress=False):
            return super().fit(data, progress=progress)

    episode = SimpleNamespace(observations=np.array([[1.0], [3.0]]), size=lambda: 2)
    assert Own().fit_with_trajectory_slicer([episode], lambda e, *_: e).mean == 2


def test_transform_may_call_its_numpy_twin():
    class Twice(Standard):
        def transform(self, x):
            return 2 * torch.from_numpy(self.transform_numpy(x.numpy()))

    class More(Twice):
        def transform(self, x):
            return super().transform(x) + 1

    for scaler, expected in ((Twice(0, 4, 0), 0.5), (More(0, 4, 0), 1.5)):
        assert scaler(ONE).item() == scaler.transform_numpy([1.0]).item() == expected


def doubled(scaler, x):
    return 2 * torch.from_numpy(scaler.transform_numpy(x.numpy()))


class ThroughHelper(Standard):
    def transform(self, x):
        return doubled(self, x)


class InComprehension(Standard):
    def transform(self, x):
        return 2 * torch.tensor(np.array([self.transform_numpy(row) for row in x.numpy()]))


@pytest.mark.parametrize("kind", [ThroughHelper, InComprehension])
def test_it_may_call_its_twin_from_anywhere(kind):
    scaler = kind(0, 4, 0)
    assert scaler(ONE).item() == scaler.transform_numpy([1.0]).item() == 0.5
    assert torch.compile(scaler, backend="eager")(ONE).item() == 0.5


def test_a_local_subclass_reaches_a_worker():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    assert pickle.loads(cloudpickle.dumps(scaler)).transform_numpy([1.0]) == 5


@pytest.mark.filterwarnings(
    "error:.*side effects" if torch.__version__ >= "2.13" else "ignore:.*side effects"
)
def test_a_subclass_compiles_whole_and_is_not_disturbed_by_another_thread():
    scaler = with_gain(Standard)(5.0, mean=0, std=1, eps=0)
    assert torch.compile(scaler, backend="eager", fullgraph=True)(ONE).item() == 5
    assert torch.export.export(scaler, (ONE,), strict=True).module()(ONE).item() == 5

    class Waiting(Standard):
        def transform(self, x):
            if x.item():
                with ThreadPoolExecutor() as pool:
                    return torch.tensor(pool.submit(self.transform_numpy, [0.0]).result())
            return x + 7

    assert Waiting(0, 1)(ONE).item() == 7

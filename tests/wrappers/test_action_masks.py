"""Masks, from where the environment keeps them to the action that reaches it."""

import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3 import DQN, PPO, SAC

import gym_specs as gs
from gym_specs import sb3
from gym_specs.stack import read
from tests.action_helpers import (
    QUICK_PPO,
    QUICK_Q,
    TAXI,
    MaskedEnv,
    MaskInObservation,
    always,
    branches,
    choices,
    hybrid,
)
from tests.helpers import SpaceEnv, acting, assert_same, needs_autoreset_modes

int8 = np.int8


def leaf_of(space, mask, **options):
    env = sb3.adapt(always(space, mask), mask="legal", **options)
    leaf = env.reset()[0]["action_mask"]
    assert env.action_masks().tolist() == (leaf > 0).tolist()
    return leaf.astype(int).tolist()


@pytest.mark.parametrize(
    ("space", "mask", "options", "expected"),
    [
        (Discrete(3, start=4), [True, False, True], {}, [1, 0, 1]),
        (Discrete(2), torch.tensor([0.0, 1.0]), {}, [0, 1]),
        (MultiDiscrete([3, 2]), (int8([1, 0, 1]), int8([0, 1])), {}, [1, 0, 1, 0, 1]),
        (MultiDiscrete([3, 2]), [1, 0, 1, 0, 1], {"algorithm": "DQN"}, [0, 1, 0, 0, 0, 1]),
        (MultiDiscrete([2, 2]), [1, 0, 0, 1], {"algorithm": "DQN"}, [0, 1, 0, 0]),
        (MultiDiscrete([[2], [2]]), int8([[[1, 0]], [[0, 1]]]), {}, [1, 0, 0, 1]),
        (MultiBinary(3), int8([0, 1, 2]), {}, [1, 0, 0, 1, 1, 1]),
        (MultiBinary(2), int8([0, 1, 1, 1]), {"algorithm": SAC}, [0, 1, 1, 1]),
        (hybrid(), (None, int8([0, 1, 0]), None), {}, [0, 1, 0, 1, 1, 1]),
        (hybrid(), [0, 1, 0], {"algorithm": MaskablePPO}, [1, 1, 1, 0, 1, 0, 1, 1, 1]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [0, 1], "a": None}, {}, [1, 1, 0, 1]),
        (OneOf([Discrete(2), Box(0, 1)]), [0, 1, 1, 0], {}, [0, 1, 1, 0]),
        # A branch in which nothing is allowed is itself forbidden, at any depth.
        (OneOf([Discrete(2), Box(0, 1)]), ([0, 0], None), {}, [0, 1, 1, 1]),
        (branches(), [1, 1, 0, 1, 1, 0, 0, 0], {}, [1, 0, 0, 1, 1, 1, 1, 1]),
    ],
)
def test_a_mask_is_translated(space, mask, options, expected):
    assert leaf_of(space, mask, **options) == expected


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(3), [0, 0, 0], "At 'legal': The mask allows nothing"),
        (
            choices(),
            [1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1],
            "At 'legal/job'.*nothing for choice 1",
        ),
        (OneOf([Discrete(1), Discrete(2)]), [1, 0, 0, 1, 1], "allows nothing"),
        (choices(), [1] * 12, r"13 flags.*'machine' \(3\), 'job' \(6\), 'on' \(4\), got 12"),
        (MultiDiscrete([3, 2]), ([1, 1], [1, 1, 1]), "At 'legal/0'.*3 flags"),
        (choices(), {"machine": None, "job": None}, "At 'legal/on'.*missing"),
        (Discrete(2), [1, 2], "0 and 1, got 2"),
        (Discrete(2), [1, np.nan], "0 and 1, got nan"),
        (MultiBinary(2), [0, 3], '2 for "free", got 3'),
        (MultiBinary(2), [True, False], "got bools"),
        (hybrid(), ([1], None, None), "At 'legal/0'.*must be None"),
    ],
)
def test_a_bad_mask_is_an_error(space, mask, message):
    with pytest.raises((TypeError, ValueError), match=message):
        leaf_of(space, mask)


def test_a_bad_name_is_an_error():
    with pytest.raises(ValueError, match=r"mask='legl'.*\['legal'\]"):
        sb3.adapt(MaskedEnv(Discrete(2)), mask="legl").reset()
    with pytest.raises(TypeError, match="name of"):
        sb3.adapt(MaskedEnv(Discrete(2)), mask=[1, 0])
    with pytest.raises(ValueError, match="nothing to forbid"):
        sb3.adapt(acting(Box(0, 1)), mask="legal")
    with pytest.raises(ValueError, match="drop='action_mask'"):
        sb3.adapt(SpaceEnv(Dict(action_mask=MultiBinary(2))), mask="legal")


def test_taxi_gives_its_mask_in_info_and_comes_back_from_its_spec():
    made = sb3.adapt(gym.make(TAXI), mask="action_mask")
    state, info = gym.make(TAXI).reset(seed=3)
    expected = {"observation": state, "action_mask": np.float32(info["action_mask"])}
    for env in (made, gym.make(EnvSpec.from_json(made.spec.to_json())), copy.deepcopy(made)):
        assert_same(env.reset(seed=3)[0], expected)
        assert expected in env.observation_space
        assert gs.observation_spec(env).paths("mask") == [("action_mask",)]


def test_a_mask_in_the_observation_is_no_feature():
    env = sb3.adapt(MaskInObservation(), drop="extra", mask="rules")
    observation, mask = env.reset()[0], env.unwrapped.mask
    assert list(observation) == ["state", "action_mask"]
    assert observation["action_mask"].tolist() == [*mask["a"], *mask["b"]]
    options = sb3.policy_kwargs(env, "auto")
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=options, **QUICK_PPO).learn(16)
    assert model.policy.features_dim == 2


def test_a_forbidden_action_is_an_error_and_steps_nothing():
    env = sb3.adapt(always(MultiDiscrete([3, 2]), (int8([1, 0, 1]), int8([0, 1]))), mask="legal")
    for action in np.ndindex(3, 2):
        env.reset()
        if action in ((0, 1), (2, 1)):
            env.step(np.array(action))
            continue
        with pytest.raises(ValueError, match="forbids the action.*SpecPolicy"):
            env.step(np.array(action))
    assert np.array(env.unwrapped.actions).tolist() == [[0, 1], [2, 1]]


def test_the_highest_allowed_score_wins_even_at_the_lower_bound():
    env = sb3.adapt(always(hybrid(), [0, 1, 1]), mask="action_masks")
    env.reset()
    env.step(np.float32([1, 1, -3, -1, 0, 0, 1]))
    env.step(np.float32([0, 1, 0.2, 0.3, 1, 0, 0]))
    expected = [
        (np.float32([4]), np.int64(6), int8([1])),
        (np.float32([3]), np.int64(7), int8([-1])),
    ]
    assert_same(env.unwrapped.actions, expected)


def test_maskable_ppo_gets_a_mask_by_name_without_another_wrapper():
    env = sb3.adapt(MaskedEnv(Dict({"machine": Discrete(3), "job": Discrete(4)})))
    assert env.env is env.unwrapped
    MaskablePPO("MlpPolicy", env, **QUICK_PPO).learn(128)  # The environment checks each action.
    assert len(env.unwrapped.actions) == 128
    assert not is_masking_supported(sb3.adapt(acting(choices())))


@pytest.mark.parametrize("space", [hybrid(), branches(), MultiBinary(2)])
def test_maskable_ppo_obeys_any_mask(space):
    env = sb3.adapt(MaskedEnv(space), algorithm=MaskablePPO, mask="legal")
    MaskablePPO("MultiInputPolicy", env, **QUICK_PPO).learn(32)
    assert len(env.unwrapped.actions) == 32


@pytest.mark.parametrize("options", [{}, {"mask": "legal"}])
def test_a_flat_mask_of_a_sorted_dict_warns_once_of_the_order(options):
    def warnings_for(space, mask):
        env = sb3.adapt(always(space, mask), **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                env.reset()
                assert env.action_masks().sum() == 2
        return [str(warning.message) for warning in caught]

    members, flat = {"machine": Discrete(3), "job": Discrete(4)}, [1, 0, 0, 0, 0, 0, 1]
    (message,) = warnings_for(Dict(members), flat)
    assert "'job' (4), 'machine' (3)" in message
    assert not warnings_for(Dict(list(members.items())), flat)
    assert not warnings_for(Dict(members), {"machine": flat[:3], "job": flat[3:]})


def test_a_flat_mask_of_the_adapted_width_passes_unchanged():
    mask = np.arange(6) > 2
    env = sb3.adapt(always(MultiDiscrete([3, 2]), mask), algorithm=DQN)
    env.reset()
    assert env.action_masks() is mask
    rows = int8([[1, 0], [0, 1]])  # MaskablePPO reads any shape row by row.
    env = sb3.adapt(always(Dict([("b", Discrete(2)), ("a", Discrete(2))]), rows))
    env.reset()
    assert env.action_masks().tolist() == [1, 0, 0, 1]


class EndsWithNothingAllowed(MaskedEnv):
    def step(self, action):
        observation, reward, is_last, _, _ = super().step(action)
        if is_last:
            self.mask = np.zeros(13)
        return observation, reward, False, is_last, {"legal": self.mask}


@pytest.mark.parametrize(
    ("algorithm", "policy", "settings"),
    [(PPO, sb3.SpecPolicy, QUICK_PPO), (sb3.FactorizedDQN, "MultiInputPolicy", QUICK_Q)],
)
def test_a_last_observation_may_allow_nothing(algorithm, policy, settings):
    env = sb3.adapt(EndsWithNothingAllowed(choices(), length=2), algorithm=algorithm, mask="legal")
    model = algorithm(policy, env, **settings).learn(32)
    assert np.isfinite(model.logger.name_to_value["train/loss"])
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.mark.parametrize("algorithm", [PPO, SAC, "DQN", MaskablePPO])
@pytest.mark.parametrize("space", [choices(), hybrid(), branches()])
def test_tensors_are_translated_as_the_wrappers_do_it(space, algorithm):
    masking = read(sb3.adapt(always(space, None), algorithm=algorithm, mask="legal")).shown_mask
    rng = np.random.default_rng(0)
    masks = np.stack([masking.layout.sample_mask(rng) for _ in range(4)])
    expected = [leaf_of(space, mask, algorithm=algorithm) for mask in masks]
    assert masking.translate(torch.tensor(masks)).int().tolist() == expected
    assert 0 < np.mean(expected) < 1


def test_a_tuple_observation_keeps_its_keys():
    env = sb3.adapt(MaskedEnv(Discrete(2), Tuple([Discrete(2), Box(0, 1)])), mask="legal")
    assert list(env.reset()[0]) == ["0", "1", "action_mask"]


@pytest.mark.parametrize(
    ("members", "width", "order"),
    [
        (
            {"machine": Discrete(3), "job": Discrete(4), "speed": Box(0, 1)},
            10,
            "'job' (4), 'machine' (3), 'speed' (3)",
        ),
        ({"tool": Discrete(2), "speed": Box(0, 1)}, 5, "'speed' (3), 'tool' (2)"),
        ({"tool": Discrete(2), "gear": Box(0, 3, (1,), int)}, 6, "'gear' (4), 'tool' (2)"),
    ],
)
def test_a_flat_mask_of_the_adapted_width_warns_once_of_the_order(members, width, order):
    mask = np.arange(width) % 2 == 0
    for space, count in ((Dict(members), 1), (Dict(list(members.items())), 0)):
        env = sb3.adapt(always(space, mask), algorithm=MaskablePPO)
        env.reset()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert env.action_masks() is env.action_masks() is mask
        assert [order in str(warning.message) for warning in caught] == [True] * count


def without_wraps(method):
    return lambda *args, **kwargs: method(*args, **kwargs)


class TwoPlayers(SpaceEnv):
    @without_wraps
    def action_masks(self, player=0):
        return np.arange(3) != player


def test_action_masks_gets_its_arguments():
    env = sb3.adapt(TwoPlayers(None, Discrete(3, start=1)))
    assert env.action_masks(1).tolist() == [1, 0, 1]
    assert env.action_masks(player=2).tolist() == [1, 1, 0]


@pytest.mark.parametrize("options", [{}, {"mask": "action_masks"}])
def test_a_decorated_method_pickles_and_one_written_in_c_is_called(options):
    decorated, compiled = TwoPlayers(None, Discrete(3, start=1)), acting(Discrete(3, start=1))
    compiled.action_masks = torch.tensor([False, True, True]).numpy
    copied = pickle.loads(pickle.dumps(sb3.adapt(decorated, **options)))
    for env in (copied, sb3.adapt(compiled, **options)):
        env.reset()
        assert env.action_masks().tolist() == [0, 1, 1]


def test_an_idle_unit_passes_unless_the_mask_is_named():
    mask = np.array([1, 1, 0, 0, 1, 0, 1, 1], bool)
    units = always(MultiDiscrete([[2, 2], [2, 2]]), mask)
    env = sb3.adapt(units)
    env.reset()
    assert env.action_masks().tolist() == mask.tolist()
    with pytest.raises(ValueError, match="nothing for choice 1"):
        sb3.adapt(units, mask="action_masks").reset()


class Alternating(gym.Env):
    """Allows the actions 0 and 1 in turn, and loses an element at each step. It may show a NaN."""

    observation_space = Dict(x=Box(-9, 9), rows=gym.spaces.Sequence(Box(0, 1), stack=True))

    def __init__(self, action_space=None, nan_at=1):
        self.action_space, self.nan_at = action_space or Discrete(2), nan_at

    def legal(self):
        return np.arange(2) == self.steps % 2

    def shown(self):
        x = np.float32([np.nan if self.steps == self.nan_at else 0])
        return {"x": x, "rows": np.zeros((2 - self.steps, 1), np.float32)}

    def reset(self, **_):
        self.steps = 0
        return self.shown(), {}

    def step(self, action):
        self.steps += 1
        return self.shown(), 0.0, False, False, {}


def refusing_nan(env):
    return gs.ScaleObservation(env, "standard", elements=False)


@pytest.mark.parametrize(
    ("space", "options", "action"),
    [
        (Discrete(2), {"mask": "legal"}, 0),
        (Discrete(2), {"selects": "rows"}, 1),
        (gym.spaces.Sequence(Discrete(2)), {"each": "rows"}, np.zeros(2, int)),
    ],
)
def test_after_an_error_inside_adapt_nothing_steps_until_a_reset(space, options, action):
    bare = Alternating(space)
    env = gs.adapt(refusing_nan(bare), max_length=2, **options)
    env.reset()
    with pytest.raises(ValueError, match="finite"):
        env.step(action)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(action)
    assert bare.steps == 1


@needs_autoreset_modes
def test_after_half_a_step_a_batch_takes_only_a_reset_of_all_rows():
    rows = [lambda n=n: refusing_nan(Alternating(nan_at=n)) for n in (None, 1)]
    batch = gs.adapt(
        gym.vector.SyncVectorEnv(rows, autoreset_mode="Disabled"), mask="legal", max_length=2
    )
    batch.reset()
    with pytest.raises(ValueError, match="finite"):
        batch.step(np.zeros(2, int))
    with pytest.raises(ValueError, match="must reset all rows"):
        batch.reset(options={"reset_mask": np.array([False, True])})
    assert batch.reset()[0]["action_mask"].tolist() == [[1, 0]] * 2


def test_a_write_to_the_observation_makes_no_padding_an_element():
    env = gs.adapt(Alternating(Discrete(3)), selects="rows", max_length=3)
    env.reset()[0]["rows/mask"][:] = True
    with pytest.raises(ValueError, match="which is padding"):
        env.step(2)

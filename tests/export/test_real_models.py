"""Models as people have them. An agent returns an allowed action, or raises."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete, MultiDiscrete, OneOf, Sequence, Tuple
from sb3_contrib import ARS, MaskablePPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecNormalize,
)

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv, always
from tests.agent_helpers import exported, make_lively, needs_onnx
from tests.helpers import SpaceEnv, acting

SEEN, JOBS = np.float32([0.5, -0.8]), Sequence(Box(0, 1))


def selecting(action, algorithm=PPO, **options):
    env = sb3.adapt(
        MaskedEnv(action, JOBS), max_length=4, selects="", algorithm=algorithm, **options
    )
    policy, quick = (
        (sb3.SpecPolicy, QUICK_PPO) if algorithm is PPO else ("MultiInputPolicy", QUICK_Q)
    )
    return algorithm(policy, env, policy_kwargs=sb3.policy_kwargs(env), **quick)


@needs_onnx
def test_a_mask_that_leaves_only_padding(tmp_path):
    agent = exported(selecting(Discrete(4), mask="legal"), tmp_path / "a.onnx")
    assert (agent(([0], [1]), [0, 1, 1, 1]), agent((), [0, 0, 1, 0])) == (1, 2)
    with pytest.raises(ValueError, match="^The policy chooses an element that does not exist"):
        agent(([0], [1]), [0, 0, 1, 1])
    with pytest.raises(ValueError, match="In row 1: The policy chooses an element"):
        agent.predict([([0],)] * 2, action_masks=np.eye(4)[:2])


@pytest.mark.parametrize("branch", [0, 1])
@pytest.mark.long
def test_a_policy_that_does_not_know_of_padding_is_refused_as_by_step(branch, tmp_path):
    model = selecting(OneOf([Discrete(2), Discrete(4)]), sb3.FactorizedDQN)
    last = [layer for layer in model.q_net.modules() if isinstance(layer, torch.nn.Linear)][-1]
    torch.nn.init.zeros_(last.weight)
    last.bias.data[:8] = torch.tensor([1 - branch, branch, 1, 0, 0, 0, 1, 0])
    agent = exported(model, tmp_path / "a.pt2")
    assert agent(([0],) * 3) == (branch, 2 * branch)
    for jobs in ((), ([0],) * 2):
        if branch:
            with pytest.raises(ValueError, match="an element that does not exist"):
                agent(jobs)
        else:
            assert agent(jobs) == (0, 0)


@needs_onnx
@pytest.mark.parametrize("is_ours", [False, True])
def test_an_overflow_chooses_nothing_forbidden(is_ours, tmp_path):
    env, options = MaskedEnv(Discrete(4)), {"activation_fn": torch.nn.ReLU}
    if is_ours:
        env = sb3.adapt(env, mask="legal")
        model = sb3.FactorizedDQN("MultiInputPolicy", env, policy_kwargs=options, **QUICK_Q)
    else:
        model = MaskablePPO("MlpPolicy", env, policy_kwargs=options, seed=0)
    agent, top = exported(make_lively(model), tmp_path / "a.onnx"), np.finfo(np.float32).max
    rows, masks = np.float32([[1, 1], [1, -1], [-1, 1], [-1, -1]]), [[0, 0, 1, 1]] * 4
    assert set(agent.predict(1e12 * rows, action_masks=masks)[0]) <= {2, 3}
    with pytest.raises(ValueError, match="overflows the network"):
        agent.predict(top * rows, action_masks=masks)


@pytest.mark.parametrize("bias", [-99, 99])
def test_a_saturated_sac_gives_a_member(bias, tmp_path):
    model = SAC("MlpPolicy", acting(Box(-0.3, 0.9)), buffer_size=1)
    torch.nn.init.constant_(model.actor.mu.bias, bias)
    assert exported(model, tmp_path / "a.pt2")(SEEN) == np.float32(np.clip(bias, -0.3, 0.9))


@pytest.mark.parametrize(
    ("space", "masks"),
    [
        (Discrete(9), [np.eye(3)[::-1], np.eye(9)[None, 7], [0] * 7 + [5, 0]]),
        (MultiDiscrete([2, 3]), [[0, 0, 0, 0, 1], [0, 1, 0, 0, 0]]),
    ],
)
def test_the_loose_masks_of_maskable_ppo(space, masks, tmp_path):
    model = make_lively(MaskablePPO("MlpPolicy", always(space, masks[0]), seed=0))
    agent = exported(model, tmp_path / "a.pt2")
    for mask in masks:
        expected = model.predict(SEEN, deterministic=True, action_masks=np.array(mask))[0].tolist()
        assert agent(SEEN, mask).tolist() == expected
        assert agent.predict([SEEN] * 2, action_masks=[mask] * 2)[0].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (Box(0, 4), lambda env: gs.DiscretizeAction(env, 5, sampler="linspace")),
        (
            Tuple([Discrete(2), Box(0, 2)]),
            lambda e: sb3.adapt(e, algorithm=MaskablePPO, num_intervals=3),
        ),
    ],
)
def test_a_mask_of_the_adapted_width(space, wrap, tmp_path):
    mask = np.int8([0, 1, 0, 0, 1] if isinstance(space, Tuple) else [0, 0, 0, 1, 0])
    model = MaskablePPO("MlpPolicy", wrap(always(space, mask)), **QUICK_PPO).learn(16)
    action = exported(model, tmp_path / "a.pt2")(SEEN, mask)
    assert np.hstack(action).tolist() == ([1, 2] if isinstance(space, Tuple) else [3])


@pytest.mark.slow
def test_wrappers_that_only_the_workers_have(tmp_path):
    names = ["MaxAndSkipObservation", "DelayObservation", "StickyAction", "RepeatAction"]
    for name in filter(lambda name: hasattr(wrappers, name), names):
        argument = 0.5 if name == "StickyAction" else 2
        venv = SubprocVecEnv(
            [lambda n=name, a=argument: getattr(wrappers, n)(SpaceEnv(), a)], "fork"
        )
        with pytest.raises(ValueError, match=f"The workers have a wrapper of the class {name}"):
            sb3.export_agent(PPO("MlpPolicy", venv), tmp_path / "a.pt2", SpaceEnv())
        venv.close()


@pytest.mark.parametrize("first", [wrappers.NormalizeReward, wrappers.ClipAction])
def test_a_second_parent_that_converts(first):
    class Negate(gym.ObservationWrapper):
        def observation(self, observation):
            return -observation

    with pytest.raises(TypeError, match="cannot reproduce Both"):
        gs.conversion_of(type("Both", (first, Negate), {})(acting(Box(-1, 1))))


@pytest.mark.parametrize("algorithm", [SAC, ARS])
def test_a_forgotten_and_a_new_vec_normalize(algorithm, tmp_path):
    def make():
        return make_vec_env(lambda: SpaceEnv(Box(5, 6, (2,)), Box(-1, 1)))

    options = QUICK_Q if algorithm is SAC else {"n_delta": 1}
    algorithm("MlpPolicy", VecNormalize(make()), **options).learn(10).save(tmp_path / "m")
    model, fresh = algorithm.load(tmp_path / "m"), VecNormalize(make())
    with pytest.raises(ValueError, match="was trained behind a VecNormalize"):
        sb3.export_agent(model, tmp_path / "a.pt2", make())
    fresh.reset()
    with pytest.raises(ValueError, match="VecNormalize has seen no observation but the first"):
        sb3.export_agent(model, tmp_path / "a.pt2", fresh)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_loaded_sac_that_had_none_and_bounds_that_have_become_inf(tmp_path):
    top = np.finfo(np.float32).max
    model = SAC("MlpPolicy", SpaceEnv(Box(0, top / 2, (1,)), Box(-1, 1)), learning_starts=9)
    model.learn(4).save(tmp_path / "m")
    env = SpaceEnv(Box(0, np.inf, (1,)), Box(-1, 1))
    assert (
        exported(SAC.load(tmp_path / "m"), tmp_path / "a.pt2", env).observation_space.high == np.inf
    )


def test_the_time_limit_of_rl_zoo_and_a_time_feature_around_it(zoo):
    env = TimeFeatureWrapper(gym.make("Pendulum-v1"))
    assert "PatchedTimeLimit" in str(env)
    shown = gs.conversion_of(env).encode_observations(np.zeros((3, 3)))
    np.testing.assert_allclose(shown[:, 3], [1, 0.995, 0.99])


def test_a_vec_wrapper_around_something_else():
    class Bridge(VecEnvWrapper):
        def __init__(self):
            vars(self).update(vars(DummyVecEnv([SpaceEnv])), class_attributes={})
            self.venv = gym.make_vec("CartPole-v1")

        reset = step_wait = None

    with pytest.raises(TypeError, match="wraps a CartPoleVectorEnv.*outside=Bridge"):
        gs.conversion_of(Bridge())
    assert gs.conversion_of(Bridge(), outside=Bridge).decode_actions([1]).tolist() == [1]


@needs_onnx
def test_onnx_names_float16(tmp_path):
    ends = np.float16(-1), np.float16(1)
    env = wrappers.RescaleObservation(SpaceEnv(Box(0, 7, (3,), np.float16)), *ends)
    with pytest.raises(ValueError, match=r"\['observation'\] are float16"):
        sb3.export_agent(make_lively(PPO("MlpPolicy", env)), tmp_path / "a.onnx")

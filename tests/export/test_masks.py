"""An exported agent obeys the environment's own masks."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gym_specs import sb3
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, needs_onnx, record
from tests.helpers import SpaceEnv

pytestmark = pytest.mark.slow
JOBS = spaces.Dict([("machine", spaces.Discrete(3, start=1)), ("job", spaces.Discrete(4))])
HYBRID = spaces.Dict([("job", spaces.Discrete(4)), ("speed", spaces.Box(0, 5))])


class Masked(SpaceEnv):
    """Draws a mask at each step, and fails on an action that it forbids."""

    def _observe(self):
        self.mask = {}
        for key, space in self.action_space.items():
            self.mask[key] = None
            if isinstance(space, spaces.Discrete):
                self.mask[key] = (self.np_random.permutation(space.n) < 2).astype(np.int8)
        observation = super()._observe()
        if isinstance(observation, dict):
            observation["legal"] = np.concatenate(list(self.mask.values()))
        return observation

    def step(self, action):
        for key, flags in self.mask.items():
            assert flags is None or flags[action[key] - self.action_space[key].start]
        return super().step(action)

    def action_masks(self):
        return self.mask


def taped(actions, observations=None):
    return Tape(Masked(observations, actions), lambda env, info: env.mask)


@needs_onnx
def test_spec_policy_behind_normalizing_and_stacking(tmp_path):
    env = DummyVecEnv([lambda: sb3.adapt(taped(HYBRID), mask="action_masks")])
    env = VecFrameStack(VecNormalize(env), 2)
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env))
    record(make_lively(model), 10)
    env.venv.training = False
    agent, episodes = exported(model, tmp_path / "agent.onnx"), record(model, 15)
    assert assert_repeats(agent, episodes) > 2
    observation = episodes[0][0][0]
    assert agent(observation, mask=[0, 0, 1, 0])["job"] == 2
    with pytest.raises(ValueError, match="trained with masks. Pass"):
        agent(observation)
    with pytest.raises(ValueError, match="allows nothing"):
        agent(observation, mask=[0, 0, 0, 0])
    with pytest.raises(ValueError, match="mask of 4 flags"):
        agent(observation, mask=[1, 1])


def test_a_score_box_obeys_for_any_policy(tmp_path):
    env = sb3.adapt(taped(HYBRID), algorithm=SAC, mask="action_masks")
    model = make_lively(
        SAC("MultiInputPolicy", env, policy_kwargs={"net_arch": [8]}, buffer_size=8)
    )
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 15)) > 2


def test_a_mask_in_the_observation_need_not_be_passed(tmp_path):
    observations = spaces.Dict(legal=spaces.MultiBinary(7), x=spaces.Box(-1, 1, (2,)))
    env = sb3.adapt(Tape(Masked(observations, JOBS)), algorithm=sb3.FactorizedDQN, mask="legal")
    kwargs = sb3.policy_kwargs(env)
    model = sb3.FactorizedDQN("MultiInputPolicy", env, policy_kwargs=kwargs, buffer_size=8)
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 15)) > 2


@pytest.mark.parametrize(
    ("mask", "suffix"), [pytest.param(None, ".onnx", marks=needs_onnx), ("action_masks", ".pt2")]
)
def test_maskable_ppo(mask, suffix, tmp_path):
    algorithm = pytest.importorskip("sb3_contrib").MaskablePPO
    env = sb3.adapt(taped(JOBS), algorithm=algorithm, mask=mask)
    policy = "MultiInputPolicy" if mask else "MlpPolicy"
    model = make_lively(algorithm(policy, env, policy_kwargs={"net_arch": [8]}))
    agent = exported(model, tmp_path / f"agent{suffix}")
    assert assert_repeats(agent, record(model, 15, masks=True)) > 2
    with pytest.raises(TypeError, match="takes a mask.*export_agent"):
        sb3.export_policy(model, tmp_path / "policy.pt2")


def test_masks_that_are_written_for_the_packed_action(tmp_path):
    contrib = pytest.importorskip("sb3_contrib")
    from sb3_contrib.common.wrappers import ActionMasker

    env = ActionMasker(sb3.adapt(SpaceEnv(action_space=JOBS)), lambda env: np.ones(7, bool))
    agent = exported(contrib.MaskablePPO("MlpPolicy", env), tmp_path / "agent.pt2")
    assert agent(np.zeros(2), mask=[0, 0, 1, 0, 1, 0, 0]) == {"machine": 3, "job": 1}


def test_a_policy_that_reads_no_mask_is_refused(tmp_path):
    model = PPO("MultiInputPolicy", sb3.adapt(taped(JOBS), mask="action_masks"))
    with pytest.raises(ValueError, match="forbids the action.*SpecPolicy"):
        exported(model, tmp_path / "agent.pt2")
    assert not list(tmp_path.iterdir())


@needs_onnx
def test_a_one_of_action_comes_out_as_its_pair(tmp_path):
    space = spaces.OneOf([spaces.Box(0, 9, (2,)), spaces.Discrete(3, start=5)])
    env = sb3.adapt(
        Tape(
            SpaceEnv(action_space=spaces.Dict(act=space)),
        )
    )
    model = make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env)))
    agent, episodes = exported(model, tmp_path / "agent.onnx"), record(model, 20)
    assert_repeats(agent, episodes)
    assert {action["act"][0] for episode in episodes for *_, action in episode} == {0, 1}
    assert agent(np.zeros(2)) in agent.action_space
    with pytest.raises(ValueError, match="trained without masks"):
        agent(np.zeros(2), mask=[1, 1])

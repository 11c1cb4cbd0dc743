"""What a batch reports, and what it refuses where the result could not be right."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor

import gym_specs as gs
from gym_specs import sb3
from gym_specs._host._masks import FlatMask
from tests.action_helpers import QUICK_PPO, MaskedEnv
from tests.batches import MODES, Tensors, Unknown, batch_of
from tests.helpers import SpaceEnv, needs_autoreset_modes
from tests.releases import cases

KINDS = [SyncVectorEnv, AsyncVectorEnv]
MODELS = Path(cases.__file__).parent / "v0_3_0" / "models"
pytestmark = pytest.mark.filterwarnings("ignore:The environment is already wrapped")


class Paying(gym.Env):
    """Pays 10 a step until it is truncated, and counts its steps in an array that it reuses."""

    observation_space, action_space = Box(0, 9), Box(-1, 1)

    def __init__(self, length=4):
        self.length, self.count, self.resets = length, np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        assert options is None
        self.count[:], self.resets = 0, self.resets + 1
        return self.count, {"resets": self.resets}

    def step(self, action):
        self.count += 1
        return self.count, 10.0, False, bool(self.count[0] == self.length), {"level": 7}


def copying(length=4):
    return wrappers.TransformObservation(Paying(length), np.copy, None)


class Still:
    """A policy that always plays 0."""

    def predict(self, observations, state, episode_start, deterministic):
        return np.zeros((len(episode_start), 1), np.float32), None


def steps_of(env, count):
    env.reset()
    return [env.step(np.zeros((env.num_envs, 1), np.float32)) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", MODES)
def test_the_report_of_an_inner_monitor_wins(mode, kind):
    def make():
        return wrappers.ClipReward(Monitor(copying(), info_keywords=("level",)), -1, 1)

    env = sb3.adapt(batch_of(make, mode, 2, kind), algorithm=PPO)
    _, rewards, _, infos = steps_of(env, 4)[-1]
    assert (rewards[0], infos[0]["episode"]["level"]) == (1, 7)
    assert evaluate_policy(Still(), env, 4, return_episode_rewards=True) == ([40] * 4, [4] * 4)
    env.close()


@pytest.mark.parametrize("mode", MODES[:2])
def test_the_report_of_a_vector_wrapper_wins(mode):
    recording = wrappers.vector.RecordEpisodeStatistics(batch_of(Paying, mode))
    env = sb3.adapt(wrappers.vector.ClipReward(recording, -1, 1), algorithm=PPO)
    assert evaluate_policy(Still(), env, 9, return_episode_rewards=True) == ([40] * 9, [4] * 9)


@pytest.mark.parametrize("mode", MODES)
def test_a_lost_life_outside_a_monitor_is_no_episode(mode):
    class TwoLives(gym.Wrapper):
        def step(self, action):
            shown, reward, _, truncated, info = self.env.step(action)
            return shown, reward, bool(shown[0] == 2), truncated, info

        def reset(self, **arguments):
            count = self.unwrapped.count
            return (count, {}) if count[0] == 2 else self.env.reset(**arguments)

    env = sb3.adapt(batch_of(lambda: TwoLives(Monitor(Paying())), mode), algorithm=PPO)
    assert evaluate_policy(Still(), env, 6) == (40, 0)


@needs_autoreset_modes
@pytest.mark.parametrize("kind", KINDS)
def test_no_row_is_idle_where_one_can_be_reset(kind):
    env = sb3.adapt(batch_of(partial(Paying, 2), size=1, kind=kind))
    assert list(env.observation_space) == ["observation", "idle"]
    assert evaluate_policy(Still(), VecMonitor(env), 4) == (20, 0)
    model = PPO("MultiInputPolicy", env, **QUICK_PPO).learn(999, StopTrainingOnMaxEpisodes(10))
    assert model.num_timesteps == 20
    env.close()


@needs_autoreset_modes
@pytest.mark.parametrize(
    ("wrap", "has_idle_rows"),
    [
        (lambda batch: batch, False),
        (wrappers.vector.FlattenObservation, False),
        (wrappers.vector.ClipAction, False),
        (partial(wrappers.vector.ClipReward, max_reward=1), False),
        (gs.adapt, False),
        (gs.wrappers.vector.ScaleAction, False),
        (partial(gs.wrappers.vector.ScaleObservation, scaler="min_max"), False),
        (partial(gs.wrappers.vector.ScaleObservation, scaler="standard"), True),
        (wrappers.vector.NormalizeObservation, True),
        (wrappers.vector.NormalizeReward, True),
        (wrappers.vector.RecordEpisodeStatistics, True),
        (Unknown, True),
    ],
)
def test_with_skip_the_leaf_is_there_only_if_rows_can_be_idle(wrap, has_idle_rows):
    env = sb3.adapt(wrap(batch_of(Paying)), algorithm=SAC, idle_rows="skip", action_bounds=(-1, 1))
    assert isinstance(env.observation_space, Dict) == (env.idle_rows is not None) == has_idle_rows
    steps_of(env, 4)
    assert (env.are_idle.tolist(), env.were_idle.any()) == ([has_idle_rows] * 3, False)
    env.step(np.zeros((3, 1), np.float32))
    assert (env.are_idle.any(), env.were_idle.tolist()) == (False, [has_idle_rows] * 3)


def test_vec_monitor_is_refused_at_an_idle_row():
    env = VecMonitor(sb3.adapt(Unknown(batch_of(Paying)), algorithm=PPO))
    with pytest.raises(ValueError, match="VecMonitor would count each idle row"):
        evaluate_policy(Still(), env, 6)


@pytest.mark.parametrize("algorithm", [None, SAC])
def test_an_idle_row_is_refused_where_entropy_may_be_tuned(algorithm):
    env = sb3.adapt(Unknown(batch_of(Paying)), algorithm=algorithm)
    with pytest.raises(ValueError, match=r'Row 0 is idle.*sb3.make.*algorithm=.*idle_rows="keep"'):
        steps_of(env, 5)
    assert env.get_attr("resets") == [1] * 3
    kept = sb3.adapt(Unknown(batch_of(Paying)), algorithm=algorithm, idle_rows="keep")
    assert evaluate_policy(Still(), kept, 6) == (40, 0)
    with pytest.raises(ValueError, match="idle_rows= must be"):
        sb3.adapt(batch_of(Paying), idle_rows="drop")


def test_a_stored_sac_opens_where_idle_rows_remain():
    bare = Unknown(cases.bare_next_step_batch().batch.env)
    env = sb3.adapt(bare, algorithm=SAC)
    model, alone = (SAC.load(MODELS / "sac_idle.zip", e, device="cpu") for e in (env, None))
    seen = env.reset()
    actions = [m.predict(seen, deterministic=True)[0].tolist() for m in (model, alone)]
    assert actions[0] == actions[1]


@needs_autoreset_modes
@pytest.mark.parametrize("name", ["NormalizeReward", "RecordEpisodeStatistics"])
def test_what_goes_wrong_under_partial_resets_is_refused_where_nothing_else_resets(name):
    with pytest.raises(ValueError, match=f"vector {name} goes wrong when only some rows"):
        sb3.adapt(getattr(wrappers.vector, name)(batch_of(Paying, "disabled")))


ROWS = np.int8([[1, 0, 0], [1, 1, 0], [1, 0, 1]])


@pytest.mark.parametrize(
    ("space", "masks", "expected"),
    [
        (Discrete(3), tuple(ROWS), ROWS),
        (Discrete(3), tuple(map(tuple, ROWS.tolist())), ROWS),
        (MultiBinary(3), tuple(ROWS), np.stack([1 - ROWS, ROWS], -1).reshape(3, 6)),
        (Dict(a=Discrete(3)), {"a": tuple(ROWS)}, ROWS),
        (Dict(a=Discrete(3)), tuple({"a": row} for row in ROWS), ROWS),
        (MultiDiscrete([1, 1, 1]), tuple(ROWS), ROWS),
        (MultiDiscrete([2, 1]), (ROWS[:, :2], ROWS[:, 2:]), ROWS),
        (MultiDiscrete([2, 1]), tuple((row[:2], row[2:]) for row in ROWS[1:]), ROWS[1:]),
        (Tuple([Discrete(2), Discrete(1)]), (ROWS[1:, :2], ROWS[1:, 2:]), ROWS[1:]),
        (Tuple([Discrete(2), Discrete(1)]), tuple((r[:2], r[2:]) for r in ROWS[1:]), ROWS[1:]),
        (Tuple([Discrete(2), Discrete(1)]), tuple(ROWS[1:]), ROWS[1:]),
    ],
)
def test_a_tuple_of_masks_is_read_as_rows_or_as_batches(space, masks, expected):
    assert FlatMask(space).read_batch(masks, len(expected)).tolist() == (expected != 0).tolist()


def test_a_tuple_of_masks_that_could_be_either_is_refused():
    masks, flat = (ROWS[:2], ROWS[::2][::-1]), FlatMask(MultiDiscrete([3, 3]))
    with pytest.raises(ValueError, match="for each row or for each choice. Give a list"):
        flat.read_batch(masks, 2)
    assert flat.read_batch(masks, 2, is_laid_out=True).tolist() == np.hstack(masks).tolist()


def test_masks_and_actions_by_rows_in_a_conversion():
    masked = gs.conversion_of(sb3.adapt(MaskedEnv(Discrete(3)), mask="legal"))
    observations = np.stack([MaskedEnv(Discrete(3)).reset(seed=0)[0]] * 3)
    shown = masked.encode_observations(observations, tuple(ROWS))
    assert shown["action_mask"].tolist() == ROWS.tolist()
    pairs = gs.conversion_of(sb3.adapt(SpaceEnv(action_space=Tuple([Discrete(4), Discrete(4)]))))
    with pytest.raises(TypeError, match=r"got the list .* tuple\(zip"):
        pairs.encode_actions([(0, 1), (2, 3)])
    assert pairs.encode_actions(((0, 2), (1, 3))).tolist() == [[0, 1], [2, 3]]


def test_a_tuple_of_masks_in_training():
    class Calling(gym.vector.VectorWrapper):
        def action_masks(self):
            return self.env.call("legal")

    def make(row):
        env = gym.make("MountainCar-v0").unwrapped
        env.legal = ROWS[row]
        return env

    batch = Calling(SyncVectorEnv([partial(make, row) for row in range(3)]))
    assert sb3.adapt(batch, mask="action_masks").reset()["action_mask"].tolist() == ROWS.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_no_step_follows_one_that_the_simulator_broke_off(mode):
    env = sb3.adapt(batch_of(Paying, mode), algorithm=PPO)
    steps_of(env, 1)
    env.set_attr("count", None, indices=1)
    with pytest.raises(TypeError):
        env.step(np.zeros((3, 1), np.float32))
    env.set_attr("count", np.zeros(1, np.float32), indices=1)
    with pytest.raises(ValueError, match=r"Call reset\(\)"):
        env.step(np.zeros((3, 1), np.float32))
    assert evaluate_policy(Still(), env, 3) == (40, 0)


@needs_autoreset_modes
def test_a_last_observation_in_a_reused_array():
    batch = batch_of(Paying, "same_step")
    envs = batch.envs
    shown, _, _, infos = steps_of(sb3.adapt(batch), 4)[-1]
    assert (shown[0], infos[0]["terminal_observation"], batch.envs is envs) == (0, 4, True)
    workers = sb3.adapt(batch_of(Paying, "same_step", 1, AsyncVectorEnv))
    with pytest.raises(ValueError, match="Row 0 reuses its observation's array.* return a copy"):
        steps_of(workers, 4)
    workers.close()


def test_the_last_observations_of_a_batch_that_is_one_env_are_transformed():
    def doubled(shown):
        return {**shown, "policy": 2 * shown["policy"]}

    class Doubling(gym.ObservationWrapper):
        observation = staticmethod(doubled)

    def second_step(wrapped):
        env = sb3.adapt(wrapped)
        env.reset()
        return [env.step(np.ones(4, int)) for _ in range(2)][1]

    shown, _, _, infos = second_step(wrappers.TransformObservation(Tensors(), doubled, None))
    assert shown["policy"][1].tolist() == infos[0]["terminal_observation"]["policy"].tolist()
    assert shown["policy"][1].tolist() == [4, 4]
    with pytest.raises(ValueError, match="Doubling changes the observations, but not the last"):
        second_step(Doubling(Tensors()))


@needs_autoreset_modes
def test_ale_loses_no_step():
    gym.register_envs(pytest.importorskip("ale_py"))

    def lives(**options):
        env = sb3.adapt(gym.make_vec("ALE/Breakout-v5", 1, **options), idle_rows="skip")
        env.reset()
        seen = [(env.step([1]), env.last_info["lives"][0], env.were_idle[0]) for _ in range(70)]
        assert sum(step[2][0] for step, *_ in seen) >= 2
        assert not any(was_idle for *_, was_idle in seen)
        return {int(count) for _, count, _ in seen}

    assert lives(episodic_life=True) == {5, 4}
    assert lives(life_loss_info=True, autoreset_mode="SameStep") >= {5, 4, 3}
    with pytest.raises(ValueError, match="life_loss_info=True.* a real step would be lost"):
        lives(life_loss_info=True)


@needs_autoreset_modes
def test_the_metadata_states_the_mode():
    batch = batch_of(partial(Paying, 3), "same_step")
    batch.metadata = {}
    envs = wrappers.vector.RecordEpisodeStatistics(gs.adapt(batch, autoreset="same_step"))
    steps = steps_of(envs, 6)
    assert [steps[n][4]["episode"]["r"][0] for n in (2, 5)] == [30, 30]
    assert batch.metadata == {}


@pytest.mark.parametrize("kind", KINDS)
def test_attributes_and_wrappers_are_those_of_the_environments(kind):
    outer = Unknown(kind([Paying, lambda: wrappers.ClipReward(Paying(), 0, 10)]))
    outer.length = "the wrapper's"
    env = sb3.adapt(outer, algorithm=PPO)
    env.set_attr("length", 2)
    assert (outer.length, env.get_attr("length")) == ("the wrapper's", [2, 2])
    assert evaluate_policy(Still(), env, 2) == (20, 0)
    assert env.env_is_wrapped(wrappers.ClipReward) == [False, True]
    env.close()


def test_an_attribute_of_a_task_that_shows_only_as_unwrapped():
    class Holder(gym.vector.VectorEnv):
        """As ManiSkillVectorEnv."""

        num_envs, single_observation_space, single_action_space = 1, Box(0, 9), Box(-1, 1)
        unwrapped = Paying()

    env = sb3.adapt(Holder(), autoreset="same_step")
    env.set_attr("length", 2)
    assert (Holder.unwrapped.length, env.get_attr("length")) == (2, [2])


@pytest.mark.parametrize("wrap", [lambda batch: batch, Unknown])
@pytest.mark.parametrize("mode", MODES)
def test_reset_infos(mode, wrap):
    env = sb3.adapt(wrap(batch_of(Paying, mode)), algorithm=PPO)
    steps_of(env, 1)
    assert env.reset_infos == [{"resets": 1}] * 3
    steps_of(env, 5)
    assert env.reset_infos == [{"resets": 3}] * 3


def test_a_mode_that_gymnasiums_own_batch_does_not_have_is_refused():
    with pytest.raises(ValueError, match="has the mode 'next_step'"):
        gs.adapt(gym.make_vec("CartPole-v1", 2, "sync"), autoreset="same_step")

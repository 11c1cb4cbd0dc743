"""``evaluate`` gives the returns of a plain loop, and leaves the training as it is."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import make_lively
from tests.games import InTurns, Together
from tests.made import made

pytestmark = pytest.mark.filterwarnings("error::UserWarning:gym_specs", "error::UserWarning:tests")


class Paying(gym.Env):
    """Pays 10 a step. Its episodes have 1, 2, 3, 1, ... steps, or with ``endless`` no end."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, endless=False):
        self.endless, self.length = endless, 0

    def reset(self, *, seed=None, options=None):
        self.steps, self.length = 0, self.length % 3 + 1
        return np.float32([self.length]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), 10.0, self.steps == self.length and not self.endless, False, {}


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Paying, {"normalize_reward": True, "n_envs": 2}),
        (lambda: gym.wrappers.NormalizeReward(Paying()), {}),
        (lambda: gym.wrappers.ClipReward(Monitor(Paying()), 0, 1), {}),
        (lambda: VecNormalize(make_vec_env(Paying, 2)), {}),
        (lambda: SyncVectorEnv([Paying] * 2), {}),
    ],
)
def test_the_returns_are_those_of_the_bare_environment(env, options):
    result = sb3.evaluate(made(PPO, env, mask=False, **options).learn(32), episodes=12)
    assert sorted(result.lengths) == [1] * 4 + [2] * 4 + [3] * 4
    np.testing.assert_allclose(result.returns, 10 * result.lengths, 1e-6)
    assert (result.mean, result.cut) == (pytest.approx(20), 0)
    assert result.error == pytest.approx(np.std([10, 20, 30] * 4, ddof=1) / 12**0.5)


@pytest.mark.parametrize("episodes", [1, 7])
def test_an_episode_without_an_end_is_cut(episodes):
    model = made(PPO, Paying, n_envs=3, env_kwargs={"endless": True})
    result = sb3.evaluate(model, episodes=episodes, max_steps=4)
    assert (result.returns.tolist(), result.cut) == ([40] * episodes, episodes)
    assert f"{episodes} of them cut" in repr(result)


def test_a_time_limit_is_not_cut_short():
    assert sb3.evaluate(made(PPO, "Pendulum-v1"), episodes=1, max_steps=5).lengths == [200]


def test_idle_rows_are_no_steps_and_no_episodes():
    model = made(PPO, lambda: gym.make_vec("CartPole-v1", 4, max_episode_steps=3))
    assert sb3.evaluate(model, episodes=10).returns.tolist() == [3] * 10


def scaled():
    return gs.ScaleObservation(gym.make("Pendulum-v1", max_episode_steps=9), "standard")


@pytest.mark.parametrize("algorithm", [PPO, SAC, DQN])
def test_an_evaluation_changes_nothing_of_the_training(algorithm):
    def trained(evaluates):
        model = made(algorithm, scaled).learn(16)
        if evaluates:
            sb3.evaluate(model, episodes=1, deterministic=False)
            sb3.evaluation_env(model)
        return model.learn(16, reset_num_timesteps=False).policy.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


def test_a_seed_repeats_an_evaluation():
    model = made(PPO, scaled).learn(16)
    first, again, other = (
        sb3.evaluate(model, episodes=2, deterministic=False, seed=seed).mean for seed in (0, 0, 1)
    )
    assert first == again != other


def test_a_model_its_file_and_its_agent_get_the_same_returns(tmp_path):
    def fixed_start():
        env = scaled()
        env.unwrapped.reset = lambda reset=env.unwrapped.reset, **_: reset(seed=0)
        return env

    model = make_lively(made(SAC, fixed_start, frames=2).learn(16))
    model.save(tmp_path / "model.zip")
    sb3.export_agent(model, tmp_path / "agent.pt2")
    expected = sb3.evaluate(model, episodes=2).returns
    assert expected[0] == expected[1]  # The statistics stand still.
    assert sb3.evaluate(tmp_path / "model.zip", fixed_start, episodes=1).mean == expected[0]
    by_agent = sb3.evaluate(tmp_path / "agent.pt2", lambda: fixed_start().env, episodes=1)
    assert by_agent.mean == pytest.approx(expected[0], 1e-4)


@pytest.mark.parametrize("env", [scaled, lambda: VecNormalize(make_vec_env(lambda: scaled().env))])
def test_the_environment_for_eval_callback_follows_the_training(env):
    model = made(PPO, env).learn(16)
    evaluation = sb3.evaluation_env(model)
    make_lively(model.learn(64))
    seed = int(np.random.default_rng(0).integers([2**31, 2**31, 2**30])[2])
    evaluation.seed(seed)
    mean = evaluate_policy(model, evaluation, 1)[0]
    assert mean == pytest.approx(sb3.evaluate(model, episodes=1, seed=0).mean)


def test_the_training_environment_and_another_one_are_refused():
    env = gym.make("CartPole-v1")
    model = made(PPO, env)
    for given, message in ((None, "Pass env="), (env, "trains on"), ("Acrobot-v1", "was Box")):
        with pytest.raises(ValueError, match=message):
            sb3.evaluate(model, given)
    with pytest.raises(TypeError, match="others= is for a game"):
        sb3.evaluate(model, "CartPole-v1", others="random")
    with pytest.raises(TypeError, match="evaluate_policy"):
        sb3.evaluate(PPO("MlpPolicy", env))


class Bids:
    """Each player names a number. "a" gets 10 more than its own, and "b" its own less a's."""

    metadata, render_mode, possible_agents = {"name": "bids"}, None, ("a", "b")

    def observation_space(self, name):
        return Discrete(1)

    def action_space(self, name):
        return Discrete(3)

    def payoffs(self, bids):
        return {"a": 10.0 + bids["a"], "b": float(bids["b"] - bids["a"])}


class BidsAtOnce(Bids, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", 0), {"a": {}, "b": {}}

    def step(self, bids):
        self.agents, ends = [], [dict.fromkeys("ab", flag) for flag in (True, False)]
        return dict.fromkeys("ab", 0), self.payoffs(bids), *ends, {"a": {}, "b": {}}


class BidsInTurns(Bids, AECEnv):
    """With a bid of 2, "a" ends the game before "b" has moved."""

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.bids = ["a", "b"], "a", {"b": 0}
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def observe(self, name):
        return 0

    def step(self, bid):
        name = self.agent_selection
        if self.terminations[name]:
            return self._was_dead_step(bid)
        self.bids[name], self.agent_selection = bid, "b"
        if name == "b" or bid == 2:
            self._cumulative_rewards = self.payoffs(self.bids)
            self.terminations = dict.fromkeys("ab", True)


def bidding(game, bid, **options):
    model = made(PPO, game, **options)
    model.policy.action_net.bias.data[bid] = 30
    return model


def test_seats_alternate_and_a_game_without_a_move_counts():
    result = sb3.evaluate(bidding(BidsInTurns, 1), episodes=4, others=lambda seen, mask: 2)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([11, -2] * 2, [1, 0] * 2)


@pytest.mark.parametrize("game", [BidsInTurns, BidsAtOnce])
def test_the_others_may_be_a_model_an_agent_or_a_file(game, tmp_path):
    model, rival = bidding(game, 0), bidding(game, 1)
    rival.save(tmp_path / "rival.zip")
    sb3.export_agent(rival, tmp_path / "rival.pt2")
    agent = gs.load_agent(tmp_path / "rival.pt2")
    for others in (rival, agent, tmp_path / "rival.zip", str(tmp_path / "rival.pt2"), {"a": agent}):
        assert sb3.evaluate(model, episodes=2, others=others).returns.tolist() == [10, -1]
    assert sb3.evaluate(agent, game, episodes=2, others=model).returns.tolist() == [11, 1]


def test_a_team_plays_together_and_the_trainings_others_are_the_default():
    assert sb3.evaluate(bidding(BidsAtOnce, 1), episodes=2).returns.tolist() == [(11 + 0) / 2] * 2
    second = bidding(BidsAtOnce, 0, learners=["b"], others=lambda seen, mask: 2)
    assert sb3.evaluate(second, episodes=2).returns.tolist() == [-2, -2]


def test_deterministic_applies_to_the_others_too():
    model, rival = bidding(BidsInTurns, 0, learners=["b"]), made(PPO, BidsInTurns)
    for deterministic, kinds in ((True, 1), (False, 3)):
        result = sb3.evaluate(model, episodes=30, others=rival, deterministic=deterministic, seed=0)
        assert len(set(result.returns)) == kinds


@pytest.mark.parametrize("masks", ["info", "key"])
@pytest.mark.parametrize("game", [InTurns, Together])
@pytest.mark.parametrize("algorithm", ["PPO", "MaskablePPO", "SAC"])
def test_a_model_obeys_a_games_masks_behind_frames(algorithm, game, masks):
    model = made(algorithm, game, frames=2, env_kwargs={"masks": masks}).learn(16)
    assert sb3.evaluate(model, episodes=6, deterministic=False, seed=0).lengths.sum() > 3


def test_an_illegal_move_of_an_opponent_is_an_error():
    with pytest.raises(ValueError, match="At 'p.': .* illegal move"):
        sb3.evaluate(made(PPO, InTurns), others=lambda seen, mask: int(mask.argmin()) + 1, seed=0)


def test_clipped_rewards_are_not_reported_as_returns():
    model = made(PPO, lambda: gym.wrappers.ClipReward(Paying(), 0, 1))
    for play in (sb3.evaluate, sb3.evaluation_env):
        with pytest.raises(ValueError, match="ClipReward changes the rewards"):
            play(model)
    result = sb3.evaluate(model, lambda: gym.wrappers.ClipReward(Monitor(Paying()), 0, 1))
    assert result.returns.tolist() == (10 * result.lengths).tolist()


def test_a_zip_samples_by_the_given_seed(tmp_path):
    class Echo(Paying):
        def step(self, action):
            return np.float32([0]), float(action), True, False, {}

    model = made(PPO, Echo)
    model.save(tmp_path / "model")
    first, second, in_memory = (
        sb3.evaluate(played, Echo, episodes=30, deterministic=False, seed=seed).returns.tolist()
        for played, seed in [(tmp_path / "model", 1), (tmp_path / "model", 2), (model, 2)]
    )
    assert first != second == in_memory


def test_a_zip_needs_its_own_opponent_only_if_that_plays(tmp_path):
    path, options = tmp_path / "model.zip", {"learners": "p0", "others": lambda *_: 0}
    made(PPO, InTurns, **options).save(path)
    assert len(sb3.evaluate(path, InTurns, others="random", episodes=2).returns) == 2
    with pytest.raises(TypeError, match="others="):
        sb3.evaluate(path, InTurns)


def limited_outside_monitor():
    return gym.wrappers.TimeLimit(Monitor(Paying()), 2)


class EndsEarly(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or self.unwrapped.steps == 2, truncated, info


@pytest.mark.parametrize(
    "env",
    [
        lambda: EndsEarly(Monitor(Paying())),
        lambda: gym.wrappers.RecordEpisodeStatistics(EndsEarly(Paying()), stats_key="other"),
        limited_outside_monitor,
        lambda: SyncVectorEnv([limited_outside_monitor]),
        lambda: make_vec_env(Paying, wrapper_class=lambda env: gym.wrappers.TimeLimit(env, 2)),
    ],
)
def test_episodes_that_end_outside_the_monitor_count(env):
    result = sb3.evaluate(made(PPO, env, mask=False), episodes=6)
    assert result.returns.tolist() == [10, 20, 20] * 2


@pytest.mark.parametrize("env", [limited_outside_monitor, lambda: EndsEarly(Monitor(Paying()))])
def test_evaluation_env_reports_episodes_that_end_outside_the_monitor(env):
    model = made(PPO, env, mask=False)
    result = evaluate_policy(model, sb3.evaluation_env(model), 3, return_episode_rewards=True)
    assert result == ([10, 20, 20], [1, 2, 2])


def clipped(env):
    return gym.wrappers.ClipReward(env, 0, 1)


class Lives(gym.Wrapper):
    """Ends at every step, and starts a new game only when that is over."""

    was_real_done = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.was_real_done else (np.float32([0]), {})

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        return observation, reward, True, truncated, info


class EpisodicLife(Lives):
    pass


@pytest.mark.parametrize("reporter", [Monitor, gym.wrappers.RecordEpisodeStatistics])
@pytest.mark.parametrize("wrapper", [clipped, Lives, EpisodicLife])
def test_the_returns_are_real_however_an_episode_ends(reporter, wrapper):
    def returns(make_env, **options):
        result = sb3.evaluate(made(PPO, make_env), episodes=3, **options)
        return result.returns.tolist(), result.cut

    assert returns(lambda: wrapper(reporter(Paying()))) == ([10, 20, 30], 0)
    assert returns(lambda: wrapper(reporter(Paying(endless=True))), max_steps=4) == ([40] * 3, 3)


@pytest.mark.parametrize("ending", [EndsEarly, lambda env: gym.wrappers.TimeLimit(env, 2)])
def test_an_end_outside_the_clipping_has_the_real_return(ending):
    model = made(PPO, lambda: ending(clipped(Monitor(Paying()))))
    assert sb3.evaluate(model, episodes=3).returns.tolist() == [10, 20, 20]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Monitor(clipped(Monitor(Paying()))), "and none outside"),
        (lambda: VecMonitor(make_vec_env(Paying, wrapper_class=clipped)), "and none outside"),
        (lambda: make_vec_env(Paying, wrapper_class=EndsEarly), "outside the Monitor"),
        (lambda: make_vec_env(Paying, wrapper_class=Lives), "outside the Monitor"),
        (
            lambda: SyncVectorEnv([lambda: clipped(limited_outside_monitor())]),
            "outside the Monitor",
        ),
        (lambda: make_vec_env(partial(Paying, True), wrapper_class=clipped), "reached max_steps"),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_returns_that_nothing_tells_are_refused(env, message):
    with pytest.raises(ValueError, match=message):
        sb3.evaluate(made(PPO, env, mask=False), episodes=3, max_steps=4)


def in_a_worker(make_env):
    return SubprocVecEnv([make_env], "fork")


def test_the_wrappers_in_a_users_own_workers_count():
    model = made(PPO, partial(in_a_worker, lambda: EpisodicLife(clipped(Monitor(Paying())))))
    assert sb3.evaluate(model, episodes=3, seed=0).returns.tolist() == [20, 30, 10]
    for wrong in (lambda: clipped(Paying()), lambda: Monitor(clipped(Paying()))):
        with pytest.raises(ValueError, match="A wrapper in the workers changes the rewards"):
            sb3.evaluate(model, partial(in_a_worker, wrong))
    with pytest.raises(ValueError, match="statistics of its own in a worker"):
        made(PPO, in_a_worker(lambda: gym.wrappers.NormalizeObservation(Paying())))
    model.env.close()


@pytest.mark.parametrize("algorithm", ["PPO", "MaskablePPO"])
def test_predict_explains_a_bare_observation(algorithm):
    class Masked(Paying):
        def action_masks(self):
            return np.array([False, True])

    model = made(algorithm, Masked)
    with pytest.raises(ValueError, match="To act in the bare environment"):
        model.predict(Masked().reset()[0])
    assert model.predict(model.get_env().reset())[0].tolist() == [1]


def test_an_argument_of_the_environment_is_pointed_to_env_kwargs():
    with pytest.raises(TypeError, match=r"takes render_mode=.*goes into env_kwargs="):
        sb3.make(PPO, "CartPole-v1", render_mode="rgb_array")


def test_an_idle_row_does_not_bring_the_cut_nearer():
    model = made(PPO, lambda: gym.make_vec("CartPole-v1", 1, max_episode_steps=3))
    result = sb3.evaluate(model, episodes=3, max_steps=3)
    assert (result.lengths.tolist(), result.cut) == ([3, 3, 3], 0)


def agent_of(model, folder):
    sb3.export_agent(model, folder / "agent.pt2")
    return gs.load_agent(folder / "agent.pt2")


def test_an_agents_returns_are_real_or_refused(tmp_path):
    agent = agent_of(made(PPO, Paying), tmp_path)
    halved = gym.wrappers.TransformReward(Monitor(Paying()), lambda reward: reward / 2)
    assert sb3.evaluate(agent, halved, episodes=3).returns.tolist() == [10, 20, 30]
    for wrapper in (clipped, gym.wrappers.NormalizeReward):
        with pytest.raises(ValueError, match="would change the agent's returns"):
            sb3.evaluate(agent, wrapper(Paying()))


def test_an_agent_refuses_flat_masks_in_another_order(tmp_path):
    class Keyed(Paying):
        def __init__(self, keys="ba"):
            super().__init__()
            self.action_space = Dict([(key, Discrete(2)) for key in keys])

        def action_masks(self):
            return np.array([True, False, False, True])

    agent = agent_of(made(PPO, Keyed), tmp_path)
    assert sb3.evaluate(agent, Keyed, episodes=1).mean == 10
    with pytest.raises(ValueError, match=r"in the order 'b' \(2\), 'a'"):
        sb3.evaluate(agent, Keyed("ab"))


def test_an_agent_reads_as_many_observed_masks_as_there_are_choices(tmp_path):
    class Pairs(gym.Env):
        observation_space = Dict(x=Box(0, 1), legal=Tuple([MultiBinary(3)] * 2))
        action_space = MultiDiscrete([3, 3])

        def reset(self, **_):
            return {"x": np.float32([0]), "legal": (np.int8([1, 0, 0]), np.int8([0, 1, 0]))}, {}

    agent = agent_of(made(PPO, Pairs, mask="legal"), tmp_path)
    assert agent.predict(SyncVectorEnv([Pairs] * 2).reset()[0])[0].tolist() == [[0, 1]] * 2


class Endless(BidsAtOnce):
    """Pays 1 for each move, and only allows a bid of 0. It goes on listing "a" after its end."""

    def __init__(self, end_of_a=None):
        self.end_of_a = end_of_a

    def infos(self):
        return {name: {"action_masks": np.int8([1, 0, 0])} for name in "ab"}

    def reset(self, seed=None, options=None):
        self.steps = 0
        return super().reset()[0], self.infos()

    def step(self, bids):
        assert set(bids.values()) == {0}
        self.steps += 1
        has_ended = {"a": self.steps >= (self.end_of_a or np.inf), "b": False}
        never = dict.fromkeys("ab", False)
        return dict.fromkeys("ab", 0), dict.fromkeys("ab", 1.0), has_ended, never, self.infos()


def test_a_cut_game_pays_each_move_and_random_others_obey_a_named_mask(tmp_path):
    model = made(PPO, Endless, mask="action_masks", learners=["a"])
    agent, options = agent_of(model, tmp_path), {"episodes": 2, "others": "random", "max_steps": 5}
    for game in (Endless(), parallel_to_aec(Endless())):
        result = sb3.evaluate(agent, game, **options)
        assert (result.returns.tolist(), result.lengths.tolist(), result.cut) == ([5, 5], [5, 5], 2)
    assert sb3.evaluate(model, partial(Endless, 2), **options).returns.tolist() == [2, 2]

"""No idle row reaches a gradient, a statistic or a count of a model of ``make``."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.vec_env import VecFrameStack

from gym_specs import sb3
from gym_specs.sb3._make._callbacks import scaled_inputs
from gym_specs.sb3._make._idle import RealRollout
from tests.batches import batch_of
from tests.games import Together
from tests.helpers import needs_autoreset_modes
from tests.made import made
from tests.replay import held


def native():
    return gym.make_vec("CartPole-v1", 4, max_episode_steps=3)


def pool():
    envpool = pytest.importorskip("envpool")
    return envpool.make_gymnasium("CartPole-v1", num_envs=4, max_episode_steps=3, seed=0)


SOURCES = {
    "native": (native, {}),
    "envpool": (pool, {"autoreset": "next_step"}),
    "deaths": (Together, {"n_envs": 2}),
}


class Witness(BaseCallback):
    """Notes the real steps, and makes NaN of all that an idle row could pass on."""

    def __init__(self):
        super().__init__()
        self.real = self.idle = self.episodes = self.shown = 0

    def _on_step(self):
        were_idle = self.model._last_obs["idle"][:, 0] > 0
        self.real, self.idle = self.real + (~were_idle).sum(), self.idle + were_idle.sum()
        self.episodes += sum("episode" in info for info in self.locals["infos"])
        self.shown += (self.locals["new_obs"]["idle"] == 0).sum()
        assert self.num_timesteps == self.real
        if "log_probs" in self.locals:
            self.locals["log_probs"][torch.as_tensor(were_idle)] = np.nan
        else:
            self.locals["rewards"][were_idle] = np.nan
        return True

    def _on_rollout_end(self):
        if hasattr(self.model, "rollout_buffer"):
            buffer = self.model.rollout_buffer
            were_idle = buffer.observations["idle"][..., 0] > 0
            buffer.advantages[were_idle] = buffer.returns[were_idle] = np.nan


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "algorithm", ["PPO", "A2C", "TRPO", "MaskablePPO", "RecurrentPPO", "SAC", "FactorizedDQN"]
)
def test_only_real_rows_are_counted_and_trained_on(algorithm, source):
    env, options = SOURCES[source]
    if algorithm == "RecurrentPPO" and env is Together:
        options = {**options, "env_kwargs": {"masks": None}}
    model, witness = made(algorithm, env, **options), Witness()
    model.learn(100, witness)
    assert witness.idle > 20
    assert all(weight.isfinite().all() for weight in model.policy.parameters())
    assert not np.isnan(model.logger.name_to_value.get("train/explained_variance", 0))
    assert len(model.ep_info_buffer) == witness.episodes
    (pending,) = (leaf.pending for leaf in scaled_inputs(model))
    assert sb3.get_scaler(model).count + (pending.count if pending else 0) == witness.shown
    if hasattr(model, "replay_buffer"):
        buffer = model.replay_buffer
        assert buffer.count == witness.real
        assert not held(buffer).observations["idle"].any()
        assert model._episode_num == witness.episodes


def test_a_replay_buffer_holds_the_transitions_that_happened():
    model = made(DQN, native).learn(120)
    steps, physics = held(model.replay_buffer), gym.make("CartPole-v1").unwrapped
    physics.reset()
    columns = (
        steps.observations["observation"],
        steps.actions,
        steps.next_observations["observation"],
    )
    for before, action, after in zip(*columns, strict=True):
        physics.state = before
        np.testing.assert_allclose(physics.step(int(action[0]))[0], after, atol=1e-5)
    assert steps.timeouts.sum() == steps.dones.sum() == 40


def test_n_step_returns_follow_each_row_past_its_idle_steps():
    buffer = made(DQN, native, n_steps=5, gamma=0.5).learn(120).replay_buffer
    returns = buffer._get_samples(np.arange(120)).rewards
    assert returns.flatten().tolist() == ([1.75] * 4 + [1.5] * 4 + [1] * 4) * 10


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_training_stops_after_so_many_real_episodes(algorithm):
    assert (
        made(algorithm, native).learn(999, StopTrainingOnMaxEpisodes(5)).num_timesteps == 5 * 4 * 3
    )


def test_idle_rows_do_not_count_for_the_scale_of_rewards_or_the_number_of_updates():
    model = made(SAC, native, normalize_reward=True, gamma=0, gradient_steps=-1).learn(60)
    assert model.env.ret_rms.mean == pytest.approx(1, abs=1e-4)
    assert (round(model.env.ret_rms.count), model._n_updates) == (60, 60 - 8)


def test_the_progress_bar_ends_at_the_real_steps(capsys):
    made(DQN, native).learn(60, progress_bar=True)
    assert "60/60" in "".join(capsys.readouterr())


@needs_autoreset_modes
def test_where_one_row_can_be_reset_there_is_no_idle_leaf():
    model = made(PPO, batch_of(lambda: gym.make("CartPole-v1", max_episode_steps=3))).learn(48)
    assert (model.observation_space.shape, len(model.ep_info_buffer)) == ((4,), 15)


def test_a_buffer_of_ones_own_is_refused_with_idle_rows():
    from stable_baselines3.common.buffers import DictReplayBuffer

    class Ordered(DictReplayBuffer):
        pass

    with pytest.raises(ValueError, match="idle rows.*Ordered"):
        made(DQN, native, replay_buffer_class=Ordered)


def test_idle_rows_behind_a_stock_stack_are_refused():
    with pytest.raises(TypeError, match="may have idle rows"):
        made(DQN, VecFrameStack(sb3.adapt(native(), idle_rows="skip"), 2))


def test_no_memory_runs_from_one_row_of_a_rollout_into_the_next():
    env = gym.make_vec("CartPole-v1", 4)
    model = made("RecurrentPPO", env, n_steps=3, batch_size=12, learning_rate=0, scaler=None)
    (batch,) = RealRollout(model.learn(24).rollout_buffer).get()  # No episode starts in it.
    values, _, _ = model.policy.evaluate_actions(
        batch.observations, batch.actions, batch.lstm_states, batch.episode_starts
    )
    are_steps = batch.mask > 0
    torch.testing.assert_close(values.flatten()[are_steps], batch.old_values[are_steps])


def test_no_batch_has_a_single_row():
    env = gym.make_vec("CartPole-v1", 1, max_episode_steps=3)
    real = RealRollout(made(PPO, env, n_steps=4, batch_size=2).learn(1).rollout_buffer)
    assert [len(batch.actions) for batch in real.get(2)] == [3]

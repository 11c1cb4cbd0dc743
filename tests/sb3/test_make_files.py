"""A model's zip knows its environment, and holds all that a training needs to go on."""

import io
import json
import os
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.games import InTurns
from tests.helpers import ROOT, SpaceEnv, run_python
from tests.made import made

pytestmark = pytest.mark.filterwarnings("error::UserWarning:gym_specs", "error::UserWarning:tests")


def scaled():
    return gs.ScaleObservation(gym.make("Pendulum-v1"), "standard")


def normalized():
    return VecNormalize(make_vec_env("Pendulum-v1", 2))


def statistics(model):
    """Those of the wrappers, of the observations and of the rewards."""
    env = model.env
    if isinstance(env, VecNormalize):
        return [env.ret_rms.var.item(), *(env.obs_rms.mean if env.norm_obs else ())]
    return env.get_attr("scaler")[0].mean.tolist()


class Noting(BaseCallback):
    def _on_training_start(self):
        self.statistics = {}

    def _on_step(self):
        self.statistics[self.num_timesteps] = statistics(self.model)
        return True


@pytest.mark.parametrize(
    ("env", "options"),
    [(scaled, {}), (normalized, {}), ("Pendulum-v1", {"normalize_reward": True})],
)
def test_checkpoints_and_the_best_model_hold_the_statistics_of_their_moment(env, options, tmp_path):
    model, noting = made(PPO, env, **options), Noting()
    evaluation = EvalCallback(
        sb3.evaluation_env(model), None, None, 1, 20, None, str(tmp_path), verbose=0, warn=False
    )
    model.learn(48 * model.n_envs, [CheckpointCallback(20, tmp_path), evaluation, noting])
    assert len(list(tmp_path.glob("*.zip"))) == 3
    for path in tmp_path.glob("*.zip"):
        loaded = sb3.load(path, None if isinstance(env, str) else env)
        assert statistics(loaded) == noting.statistics[loaded.num_timesteps] != statistics(model)


def test_rows_that_the_scaler_has_yet_to_count_are_saved(tmp_path):
    model = made(PPO, "CartPole-v1").learn(48, CheckpointCallback(40, tmp_path, "model"))
    loaded = sb3.load(tmp_path / "model_40_steps")
    assert sb3.get_scaler(loaded).count == 32
    loaded.learn(1, reset_num_timesteps=False)
    assert sb3.get_scaler(loaded).count == 40
    model.save(tmp_path / "end")
    for one in (model, loaded := sb3.load(tmp_path / "end")):
        one.learn(1, reset_num_timesteps=False)
    assert sb3.get_scaler(loaded).mean.tolist() == sb3.get_scaler(model).mean.tolist()


def test_export_takes_no_other_wrappers_than_the_models_own(tmp_path):
    with pytest.raises(TypeError, match="Leave env= out"):
        sb3.export_agent(made(PPO, "CartPole-v1"), tmp_path / "a.pt2", gym.make("CartPole-v1"))


def test_self_play_goes_on_with_its_snapshots(tmp_path):
    model = made(PPO, InTurns, n_envs=2, self_play={"every": 32, "keep": 2}).learn(96)
    model.save(tmp_path / "model")
    sb3.load(tmp_path / "model").save(tmp_path / "again")  # Without a game, they are kept.
    loaded = sb3.load(tmp_path / "again", InTurns)
    saved, restored = (m._setup.self_play.weights() for m in (model, loaded))
    assert not torch.equal(saved[0]["action_net.weight"], saved[1]["action_net.weight"])
    torch.testing.assert_close(restored, saved, rtol=0, atol=0)
    loaded.learn(1, log_interval=None, reset_num_timesteps=False)
    assert "self_play/return_against_newest" in loaded.logger.name_to_value


@pytest.mark.parametrize("algorithm", [SAC, DQN])
@pytest.mark.parametrize("resets", [True, False])
def test_a_loaded_model_fills_its_buffer_with_its_policy_first(algorithm, resets, tmp_path):
    model = made(algorithm, "Pendulum-v1", learning_starts=20).learn(32)
    model.save(tmp_path / "model")
    loaded, asked = sb3.load(tmp_path / "model"), []
    predict = loaded.predict
    loaded.predict = lambda *args, **options: asked.append(1) or predict(*args, **options)
    loaded.learn(20, reset_num_timesteps=resets)
    assert (loaded._n_updates, len(asked)) == (model._n_updates, 20)
    assert loaded.learn(4, reset_num_timesteps=False)._n_updates > model._n_updates


def test_a_loaded_buffer_is_trained_on_at_once(tmp_path):
    model = made(SAC, "Pendulum-v1", learning_starts=20).learn(32)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = sb3.load(tmp_path / "model.zip")
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.learn(3, reset_num_timesteps=False)._n_updates == model._n_updates + 3


def test_an_id_is_made_again_with_its_arguments_and_with_changes():
    file = io.BytesIO()
    made(PPO, "Pendulum-v1", env_kwargs={"g": 3.0}, frames=2).save(file)
    loaded = sb3.load(file, n_envs=3, learning_rate=0.5, frames=2).learn(16)
    assert loaded.env.get_attr("g") == [3.0] * 3
    assert loaded.policy.optimizer.param_groups[0]["lr"] == 0.5
    with pytest.raises(TypeError, match="cannot go on with another frames="):
        sb3.load(file, frames=3)
    with pytest.raises(TypeError, match="nearest keyword is learning_rate="):
        sb3.load(file, learning_rat=3)


def test_paths_that_are_tuples_stay_paths(tmp_path):
    def env():
        return SpaceEnv(Dict(a=Dict(b=Box(0, 1), c=Box(0, 1)), b=Box(0, 1)))

    made(PPO, env, drop=("a", "c"), tags={("a", "b"): gs.SpecMetadata.STATE}).save(tmp_path / "m")
    assert list(sb3.load(tmp_path / "m", env).env.reset()) == ["a/b", "b"]


def test_what_a_file_cannot_hold_must_be_given_again(tmp_path):
    def first_allowed(observation, mask):
        return int(mask.argmax()) + 1

    made(PPO, InTurns, others=first_allowed).save(tmp_path / "model")
    with pytest.raises(TypeError, match="could not hold others="):
        sb3.load(tmp_path / "model", InTurns)
    assert sb3.load(tmp_path / "model", InTurns, others=first_allowed).learn(16).num_timesteps == 16


def test_without_an_environment_a_model_only_predicts(tmp_path):
    model = made(PPO, scaled).learn(16)
    model.save(tmp_path / "model")
    loaded, seen = sb3.load(tmp_path / "model"), np.float32([1, 0, 2])
    assert loaded.predict(seen, deterministic=True) == model.predict(seen, deterministic=True)
    for call in (loaded.learn, loaded.set_env, lambda _: sb3.export_agent(loaded, "a.pt2")):
        with pytest.raises(ValueError, match=r"sb3.load\(path, env\)"):
            call(16)
    with pytest.raises(ValueError, match="Pass env="):
        sb3.evaluate(loaded)
    assert sb3.evaluate(loaded, scaled, episodes=1, seed=0).mean == pytest.approx(
        sb3.evaluate(model, episodes=1, seed=0).mean
    )


def test_set_env_compares_and_brings_the_statistics_along():
    model = made(PPO, scaled).learn(16)
    before, env = statistics(model), model.env
    with pytest.raises(ValueError, match=r"were \['ScaleObservation'\], and are now \[\]"):
        model.set_env(gym.make("Pendulum-v1"))
    assert model.env is env
    model.set_env(scaled())
    assert (model.env is env, statistics(model)) == (False, before)


def test_a_game_with_another_wrapper_is_refused(tmp_path):
    from pettingzoo.utils import BaseWrapper

    class Doubled(BaseWrapper):
        def observe(self, agent):
            return 2 * super().observe(agent)

    made(PPO, InTurns).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Doubled"):
        sb3.load(tmp_path / "model", lambda: Doubled(InTurns()))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries["gym_specs.json"] = change(entries["gym_specs.json"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def with_keys(**changes):
    return lambda text: json.dumps({**json.loads(text), **changes})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: rewritten(path, with_keys(version=2)), "version 2, .* Upgrade gym-specs"),
        (lambda path: rewritten(path, lambda text: text[:-9]), "cannot be read"),
        (lambda path: rewritten(path, lambda text: "[]"), "cannot be read"),
        (lambda path: rewritten(path, with_keys(stack={})), "missing: wrappers"),
        (lambda path: rewritten(path, with_keys(recipe={})), "missing: algorithm"),
        (lambda path: rewritten(path, with_keys(algorithm="PPP")), "PPP"),
        (lambda path: rewritten(path, with_keys(env_id=3)), "cannot be read"),
        (lambda path: rewritten(path, lambda t: t.replace(b"return/var", b"x")), "return/var"),
        (lambda path: path.write_bytes(path.read_bytes()[:-50]), "cannot be read"),
        (lambda path: path.write_bytes(b""), "not a zip file"),
        (
            lambda path: path.write_bytes(
                path.read_bytes().replace(b'"frames": 1', b'"frames": 2')
            ),
            "is damaged",
        ),
        (lambda path: PPO("MlpPolicy", "CartPole-v1").save(path), "such as PPO.load"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(damage, message, tmp_path):
    path = tmp_path / "model.zip"
    made(PPO, "CartPole-v1", normalize_reward=True).save(path)
    damage(path)
    with pytest.raises(ValueError, match=f"model.zip.*{message}"):
        sb3.load(path)


def test_a_save_that_fails_leaves_the_older_file(tmp_path):
    model = made(PPO, "CartPole-v1")
    model.save(tmp_path / "model")
    older, model.unpicklable = (tmp_path / "model.zip").read_bytes(), (n for n in ())
    with pytest.raises(TypeError):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [older]


# A child is killed once its draft is written, and before that takes the older file's place.
KILLED = """
import os, signal, sys
from tests.made import made
syncs, sync = [], os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if syncs == [1] else sync(file)
for name in ("PPO", "SAC"):
    model = made(name, "Pendulum-v1", normalize_reward=True, device="cpu").learn(32)
    model.save(name)
    if name == "SAC":
        model.save_replay_buffer(name)
    for part in ("save", "save_replay_buffer")[: 1 + (name == "SAC")]:
        if (child := os.fork()) == 0:
            syncs.append(1)
            getattr(model.learn(32, reset_num_timesteps=False), part)(name)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.long
def test_a_training_that_is_killed_during_a_save_goes_on(tmp_path):
    run_python(
        "-c",
        KILLED,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
    )
    assert len(list(tmp_path.glob(".*.tmp"))) == 3
    for name in ("PPO", "SAC"):
        model = sb3.load(tmp_path / name)
        if name == "SAC":
            model.load_replay_buffer(tmp_path / name)
            assert model.replay_buffer.size() == 32
        assert (model.num_timesteps, round(model.env.ret_rms.count)) == (32, 32)
        assert model.learn(16, reset_num_timesteps=False).num_timesteps == 48


@pytest.mark.slow
def test_workers_train_load_and_export(tmp_path):
    model = made(DQN, "Pendulum-v1", workers=True, frames=2, num_intervals=5).learn(16)
    model.save(tmp_path / "model")
    sb3.export_agent(model, tmp_path / "agent.pt2")
    model.env.close()
    in_process = sb3.load(tmp_path / "model", workers=False)
    seen, bare = in_process.env.reset(), in_process.env.envs[0].unwrapped._get_obs()
    level = in_process.predict(seen, deterministic=True)[0]
    assert gs.load_agent(tmp_path / "agent.pt2")(bare) == level - 2


@pytest.fixture
def saved(tmp_path):
    def save(algorithm, env, steps=16, **options):
        made(algorithm, env, **options).learn(steps).save(tmp_path / "model")
        return tmp_path / "model.zip"

    return save


@pytest.mark.parametrize(
    ("algorithm", "options", "change"),
    [
        (SAC, {"ent_coef": 0.5}, {"ent_coef": 0.01}),
        (SAC, {}, {"n_steps": 3}),
        (SAC, {"n_steps": 3}, {"gamma": 0.5}),
        (PPO, {"normalize_reward": True}, {"gamma": 0.5}),
    ],
)
def test_a_change_that_would_not_take_effect_is_refused(algorithm, options, change, saved):
    path = saved(algorithm, "Pendulum-v1", **options)
    with pytest.raises(TypeError, match=f"another {next(iter(change))}="):
        sb3.load(path, **change)
    assert sb3.load(path, **options).num_timesteps == 16


def test_a_change_back_to_the_first_value_takes_effect(tmp_path):
    model = made(PPO, "CartPole-v1", ent_coef=0.01)
    model.ent_coef = 0
    model.save(tmp_path / "model")
    assert sb3.load(tmp_path / "model", ent_coef=0.01).ent_coef == 0.01


def test_the_arguments_of_the_environment_stay_where_they_can(saved):
    path = saved(PPO, "Pendulum-v1", env_kwargs={"g": 2})
    (env,) = sb3.load(path, env_kwargs={"max_episode_steps": 7}).env.envs
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (2, 7)
    assert sb3.load(path, lambda: gym.make("Pendulum-v1", g=3)).env.get_attr("g") == [3]


def test_another_algorithm_is_refused_and_a_parent_is_saved_as_such(saved):
    class Local(PPO):
        pass

    with pytest.raises(ValueError, match="A2C is another algorithm"):
        sb3.load(saved(PPO, "CartPole-v1"), algorithm="A2C")
    path = saved(Local, "CartPole-v1")
    sb3.load(path, algorithm=PPO).save(path)
    model = sb3.load(path)
    assert isinstance(made(type(model), "CartPole-v1"), PPO)
    with pytest.raises(TypeError, match=r"Use sb3.load\(path\)"):
        model.load(path)


def test_a_resumed_training_meets_new_episodes_and_is_repeatable(saved):
    first, path = made(PPO, "CartPole-v1").env.reset(), saved(PPO, "CartPole-v1")
    resumed, again = sb3.load(path).env.reset(), sb3.load(path).env.reset()
    assert resumed.tolist() == again.tolist() != first.tolist()


@pytest.mark.parametrize("n_envs", [1, 3])
def test_noise_follows_another_number_of_environments_and_a_buffer_does_not(n_envs, tmp_path):
    noise = NormalActionNoise(np.zeros(1), np.ones(1))
    model = made("TD3", "Pendulum-v1", n_envs=2, action_noise=noise).learn(12)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = sb3.load(tmp_path / "model", n_envs=n_envs)
    with pytest.raises(ValueError, match="n_envs=2 and buffer_size=400"):
        loaded.load_replay_buffer(tmp_path / "buffer")
    assert loaded.learn(12).replay_buffer.size() == 12 // n_envs


def test_set_env_takes_a_vec_env_in_the_place_of_an_id():
    model, env = made(PPO, "CartPole-v1", n_envs=2), make_vec_env("CartPole-v1", 2)
    model.set_env(env)
    assert model.learn(32).env is env


def test_a_model_of_a_native_batch_plays_and_is_exported_on_its_id(saved, tmp_path):
    path = saved(PPO, gym.make_vec("CartPole-v1", 4), frames=2)
    model = sb3.load(path, "CartPole-v1", n_envs=2).learn(32)
    result = sb3.evaluate(model, episodes=4)
    assert result.returns.tolist() == result.lengths.tolist()
    sb3.export_agent(model, tmp_path / "agent.pt2")
    assert sb3.evaluate(tmp_path / "agent.pt2", episodes=1).mean > 5
    with pytest.raises(ValueError, match="has idle rows, and the model was trained on one without"):
        sb3.evaluate(made(PPO, "CartPole-v1"), gym.make_vec("CartPole-v1", 4))

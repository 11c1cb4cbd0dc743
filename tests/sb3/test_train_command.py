"""``gym-specs train``, and ``export`` of the model that it keeps."""

import os
import signal

import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from tests.agent_helpers import needs_onnx

pytestmark = needs_onnx
QUICK = ["--set", "seed=0", "batch_size=8", 'policy_kwargs={"net_arch": [8]}']
QUICK_PPO = [*QUICK, "n_steps=16", "n_epochs=1", "use_sde=False"]
QUICK_DQN = [*QUICK, "learning_starts=8", "buffer_size=200", "--algorithm", "dqn"]


class Interrupted(CartPoleEnv):
    """Sends this process one Ctrl-C, after so many steps."""

    steps_left = 0

    def step(self, action):
        Interrupted.steps_left -= 1
        if not Interrupted.steps_left:
            os.kill(os.getpid(), signal.SIGINT)
        return super().step(action)


gym.register("tests/Interrupted-v0", Interrupted, max_episode_steps=30)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: (main(list(map(str, args))), *capsys.readouterr())


def test_train_prints_the_return_of_its_file_and_export_writes_the_same(command):
    status, output, _ = command("train", "CartPole-v1", "a.onnx", "--steps", 32, *QUICK_PPO)
    model, expected = sb3.load("a"), sb3.evaluate("a.onnx", episodes=20, seed=0)
    assert (status, model.num_timesteps, model.n_steps, model.use_sde) == (0, 32, 16, False)
    assert f"Mean return: {expected.mean:.6g} +- {expected.error:.3g} (standard error)" in output

    assert command("export", "a.zip", "b.onnx", "--portable")[:2] == (0, "Wrote b.onnx\n")
    assert sb3.evaluate("b.onnx", episodes=20, seed=0).returns.tolist() == expected.returns.tolist()
    assert "holds an earlier training" in command("train", "CartPole-v1", "a.onnx")[2]
    assert "of PPO on CartPole-v1" in command("train", "Acrobot-v1", "a.onnx", "--resume")[2]


def test_ctrl_c_saves_and_resume_goes_on_with_the_buffer(command, tmp_path):
    Interrupted.steps_left = 20
    arguments = ["train", "tests/Interrupted-v0", "a.onnx", "--steps", 40, *QUICK_DQN]
    status, _, error = command(*arguments)
    assert (status, "Saved 'a.zip' after 20 steps" in error) == (130, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.buffer.pkl", "a.zip"]

    assert command(*arguments, "--resume")[0] == 0
    model = sb3.load("a")
    model.load_replay_buffer("a.buffer.pkl")
    # SB3 drops the step at which a callback stops it.
    assert (model.num_timesteps, model.replay_buffer.size()) == (40, 39)
    assert gs.load_agent("a.onnx").info["algorithm"] == "DQN"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["a.onnx", "--set", "n_step=8"], "The nearest keyword is n_steps="),
        (["a.onnx", "--set", "gamma"], "KEY=VALUE"),
        (["a.onnx", "--set", "n_envs=print(1)"], "got 'print(1)'"),
        (["a.onnx", "--algorithm", "ARS"], "ARS"),
        (["a.onnx", "--resume"], "There is no 'a.zip' to resume"),
        (["a.onnx", "--steps", 0], "--steps must be"),
        (["a.txt"], ".onnx"),
        (["missing/a.onnx"], "missing"),
    ],
)
def test_a_refused_training_prints_one_line_and_writes_nothing(args, cause, command, tmp_path):
    status, output, error = command("train", "CartPole-v1", *args)
    assert (status, output, list(tmp_path.iterdir())) == (1, "", [])
    (line,) = error.splitlines()
    assert cause in line


def test_export_refuses_a_zip_that_knows_no_environment(command):
    PPO("MlpPolicy", "CartPole-v1").save("stock")
    assert "PPO.load" in command("export", "stock.zip", "a.onnx")[2]
    sb3.make(PPO, lambda: gym.make("CartPole-v1")).save("made")
    assert "Give one as --env" in command("export", "made.zip", "a.onnx")[2]
    assert command("export", "made.zip", "a.onnx", "--env", "CartPole-v1")[0] == 0

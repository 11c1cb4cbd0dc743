"""``gym-specs inspect FILE`` and ``gym-specs run``."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from tests.action_helpers import TAXI
from tests.agent_helpers import make_lively, needs_onnx, rewrite_manifest
from tests.helpers import ROOT, run_without_torch

pytestmark = needs_onnx
COMMAND = "from gym_specs._cli import main; sys.exit(main(sys.argv[1:]))"


def write(folder, env, **options):
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env), seed=0)
    sb3.export_agent(make_lively(model), folder / "agent.onnx", **options)
    return folder / "agent.onnx"


@pytest.fixture(scope="module")
def cart_pole(tmp_path_factory):
    return write(tmp_path_factory.mktemp("agent"), gym.make("CartPole-v1"))


def with_info(path, folder, **info):
    def change(text):
        content = json.loads(text)
        return json.dumps({**content, "info": {**content["info"], **info}})

    rewrite_manifest(path, folder / path.name, change)
    return folder / path.name


def command(capsys, *args):
    """Run the command line, and return its status, stdout and stderr."""
    return main(list(map(str, args))), *capsys.readouterr()


def test_run_prints_the_mean_and_the_spread_without_torch(cart_pole):
    agent, env, lengths = gs.load_agent(cart_pole), gym.make("CartPole-v1"), []
    for seed in (5, 6, 7):
        observation, _ = env.reset(seed=seed)
        steps, is_over = 0, False
        while not is_over:
            observation, _, terminated, truncated, _ = env.step(agent(observation))
            steps, is_over = steps + 1, terminated or truncated
        lengths.append(steps)
    output = run_without_torch(COMMAND, "run", cart_pole, "--episodes", 3, "--seed", 5)
    assert (
        output == f"Mean return: {np.mean(lengths):.6g} +- {np.std(lengths):.3g} over 3 episodes\n"
    )


def test_run_finds_the_mask_and_shows_progress(tmp_path, capsys):
    path = write(tmp_path, sb3.adapt(gym.make(TAXI), mask="action_mask"))
    _, output, progress = command(capsys, "run", path, "--episodes", 2)
    assert output == "Mean return: -200 +- 0 over 2 episodes\n"  # An illegal move would cost 10.
    assert "Episode 1 of 2: -200\nEpisode 2 of 2: -200\n" in progress


def test_inspect_without_torch(cart_pole):
    lines = run_without_torch(COMMAND, "inspect", cart_pole).splitlines()
    assert lines[:2] == ["Environment: CartPole-v1", "Algorithm: PPO"]
    assert {"Needs a mask: no", "  observation: float32 (4,)", "  action: int64 ()"} < set(lines)
    old = ROOT / "tests/fixtures/agent_v1.pt2"
    report = json.loads(run_without_torch(COMMAND, "inspect", old, "--json"))
    assert (report["env_id"], report["needs_mask"]) == (None, True)


@pytest.mark.parametrize(
    ("info", "args", "cause"),
    [
        ({}, ["Pendulum-v1"], "The agent has the observation space Box"),
        ({}, ["--episodes", 0], "--episodes must be an integer of at least 1"),
        ({"env_id": None}, [], "names no environment"),
        ({"env_id": "this:CartPole-v1"}, [], "not registered. Name it: as ENV_ID"),
        ({"env_had_arguments": True}, [], "with arguments that the file does not hold"),
        ({}, ["--against", "random"], "--against is for a game"),
        ({"outside": ["MaxAndSkipEnv"]}, [], "needs the wrappers ['MaxAndSkipEnv']"),
    ],
)
def test_a_refused_run_prints_one_line_and_writes_no_video(
    cart_pole, info, args, cause, tmp_path, capsys
):
    path, video = with_info(cart_pole, tmp_path, **info), tmp_path / "a.mp4"
    status, output, error = command(capsys, "run", path, *args, "--video", video)
    assert (status, output) == (1, "")
    assert cause in error.splitlines()[-1]
    assert not video.exists()
    assert "this" not in sys.modules  # The id in a file must not make it import a module.


def test_an_argument_called_scale_is_one_of_the_environment(tmp_path, capsys):
    gym.register("tests/Scaled-v0", lambda scale=1: CartPoleEnv(), max_episode_steps=3)
    path = write(tmp_path, gym.make("tests/Scaled-v0", scale=2))
    assert "with arguments that the file does not hold" in command(capsys, "run", path)[2]
    output = command(capsys, "run", path, "tests/Scaled-v0")[1]
    assert output == "Mean return: 3 +- 0 over 10 episodes\n"


def test_an_episode_without_a_time_limit_is_cut(tmp_path, capsys):
    path = write(tmp_path, gym.make("CliffWalking"))
    assert "cut after 10,000 steps." in command(capsys, "run", path, "--episodes", 1)[1]
    output = command(capsys, "run", path, "--max-steps", 7)[1]
    assert "10 of them did not end, and were cut after 7 steps." in output


def test_a_changed_file_plays_only_on_request(cart_pole, tmp_path, capsys):
    import onnx

    changed = onnx.load(cart_pole)
    weights = max(changed.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = bytes(len(weights.raw_data))
    onnx.save(changed, tmp_path / "changed.onnx")
    assert "or --no-verify" in command(capsys, "run", tmp_path / "changed.onnx")[2]
    assert "Mean return" in command(capsys, "run", tmp_path / "changed.onnx", "--no-verify")[1]


def test_two_files_play_a_game_from_each_seat(tmp_path, capsys):
    pytest.importorskip("pettingzoo")
    game, files = "classic/tictactoe-v3", [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for seed, path in enumerate(files):
        sb3.export_agent(make_lively(sb3.make(PPO, game, seed=seed)), path)
    # Of two games against itself, a deterministic player wins one and loses one, or draws both.
    _, output, progress = command(capsys, "run", files[0], game, "--against", files[0])
    assert output == "Mean return: 0 +- 0.333 (standard error) over 10 episodes\n"
    assert "Episode 1 of 10: 1\nEpisode 2 of 10: -1\n" in progress
    expected = sb3.evaluate(files[0], game, others=files[1], episodes=2)
    output = run_without_torch(COMMAND, "run", files[0], game, "--against", files[1])
    assert output.startswith(f"Mean return: {expected.mean:.6g} +- ")


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_a_video_has_a_frame_for_each_observation(cart_pole, name, tmp_path, capsys):
    encoder = pytest.importorskip("imageio_ffmpeg")
    _, output, _ = command(capsys, "run", cart_pole, "--episodes", 1, "--video", tmp_path / name)
    header, *frames = encoder.read_frames(str(tmp_path / name))
    assert (header["size"], len(frames)) == ((600, 400), int(output.split()[2]) + 1)
    assert frames[0] != frames[-1]


def test_a_missing_video_encoder_is_reported(cart_pole, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    status, _, error = command(capsys, "run", cart_pole, "--video", tmp_path / "a.mp4")
    assert status == 1
    assert "pip install imageio-ffmpeg" in error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["inspect", "run"])
def test_control_characters_in_a_file_are_escaped(cart_pole, name, tmp_path, capsys):
    path = with_info(cart_pole, tmp_path, env_id="\x1b[2J\n[bold]", algorithm="\x07")
    text = "".join(command(capsys, name, path)[1:])
    assert "\\x1b[2J\\n[bold]" in text
    assert not {"\x1b", "\x07"} & set(text)

"""``gym-specs export`` on runs of the real rl-zoo, whose import needs a process of its own."""

import importlib.util
import pickle
import re
import shutil
import sys
import textwrap

import pytest
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs._cli import main
from tests.agent_helpers import assert_repeats
from tests.helpers import ROOT, run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(not importlib.util.find_spec("rl_zoo3"), reason="it is optional"),
]
QUICK = "n_timesteps: 32, n_steps: 16, batch_size: 16, n_epochs: 1, policy: MlpPolicy"
ZOO, GYM = "rl_zoo3.wrappers", "gymnasium.wrappers"
MANUAL = re.search(r"yaml\n\n((?:   .*\n)+)", (ROOT / "docs/registration.rst").read_text())[1]
# For each run: the algorithm, the environment, and its entry.
RUNS = {
    "normalize": ("ppo", "CartPole-v1", "normalize: true, frame_stack: 3, n_envs: 2"),
    "empty": ("ppo", "CartPole-v1", "normalize: {}"),
    "lstm": ("ppo_lstm", "CartPoleNoVel-v1", "normalize: true, policy: MlpLstmPolicy"),
    "history": (
        "ppo",
        "Pendulum-v1",
        f"env_wrapper: [{ZOO}.ActionSmoothingWrapper: {{smoothing_coef: 0.5}}, "
        f"{ZOO}.HistoryWrapper, sb3_contrib.common.wrappers.TimeFeatureWrapper]",
    ),
    "levels": (
        "ppo",
        "Pendulum-v1",
        f"env_wrapper: [{GYM}.TimeAwareObservation, {GYM}.DiscretizeAction: {{bins: 5}}]",
    ),
    "grid": ("ppo", "MiniGrid-Empty-5x5-v0", "env_wrapper: minigrid.wrappers.ImgObsWrapper"),
    "grey": (
        "ppo",
        "MiniGrid-Empty-5x5-v0",
        f"env_wrapper: [minigrid.wrappers.ImgObsWrapper, {GYM}.GrayscaleObservation, "
        f"{ZOO}.YAMLCompatResizeObservation: {{shape: [14, 14]}}]",
    ),
    "warp": (
        "ppo",
        "MiniGrid-Empty-5x5-v0",
        "env_wrapper: [minigrid.wrappers.ImgObsWrapper, "
        "stable_baselines3.common.atari_wrappers.WarpFrame: {width: 7, height: 7}]",
    ),
    "skip": ("ppo", "Pendulum-v1", f"env_wrapper: {ZOO}.FrameSkip"),
    "manual": ("dqn", "Pendulum-v1", None),
}
# Trains each run, exports it by the command, and records its predict in rl-zoo's own stack.
SCRIPT = """
import pickle, sys
from pathlib import Path
import gymnasium as gym
from rl_zoo3 import ALGOS, create_test_env, get_saved_hyperparams, train
from gym_specs._cli import main
from gym_specs.stack import read
from tests.agent_helpers import Tape, record

for name, (algorithm, env_id, _) in pickle.loads(Path("runs.pkl").read_bytes()).items():
    sys.argv = f"train --algo {algorithm} --env {env_id} -conf {name}.yml -f {name} -n 128".split()
    sys.argv += "--eval-freq 128 --eval-episodes 1 --seed 0 --device cpu".split()
    train.train()
    folder = Path(name, algorithm, f"{env_id}_1")
    options = ["--outside", "FrameSkip", "--best"] if name == "skip" else []
    if name == "skip":
        assert main(["export", str(folder), "refused.pt2"]) == 1
    assert main(["export", str(folder), f"{name}.pt2", *options]) == 0
    hyperparams, stats = get_saved_hyperparams(str(folder / env_id), test_mode=True)
    if name == "empty":  # rl-zoo trains with statistics, and would play without them.
        hyperparams.update(normalize=True, normalize_kwargs={})
    env = create_test_env(env_id, 1, stats, should_render=False, hyperparams=hyperparams)
    bare, above, *_ = (layer.env for layer in read(env).layers)
    above.env = Tape(bare)
    model = ALGOS[algorithm].load(folder / f"{env_id}.zip", env, device="cpu")
    Path(f"{name}.pkl").write_bytes(pickle.dumps(record(model, 30)))

Path("plain.yml").write_text(Path("empty.yml").read_text().replace(", normalize: {}", ""))
sys.argv = "train --env CartPole-v1 -conf plain.yml -f continued -n 32 --eval-freq 32".split()
sys.argv += "--eval-episodes 1 -i empty/ppo/CartPole-v1_1/CartPole-v1.zip".split()
train.train()
assert main(["export", "continued/ppo/CartPole-v1_1", "continued.pt2", "--best"]) == 0
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    for name, (_, env_id, entry) in RUNS.items():
        text = f"{env_id}: {{{QUICK}, {entry}}}" if entry else textwrap.dedent(MANUAL)
        (folder / f"{name}.yml").write_text(text)
    (folder / "runs.pkl").write_bytes(pickle.dumps(RUNS))
    run_python("-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})" + SCRIPT, cwd=folder)
    return folder


def test_each_run_exports_and_repeats_predict_and_a_broken_one_is_refused(runs, capsys, zoo):
    for name in RUNS.keys() - {"skip"}:
        episodes = pickle.loads((runs / f"{name}.pkl").read_bytes())
        assert_repeats(gs.load_agent(runs / f"{name}.pt2"), episodes)
    assert gs.load_agent(runs / "skip.pt2").info["outside"] == ["FrameSkip"]

    assert "VecNormalize" in gs.load_agent(runs / "continued.pt2").info["reproduced"]
    assert gs.load_agent(runs / "lstm.pt2").info["env_id"] == "CartPole-v1"
    assert main(["run", str(runs / "lstm.pt2"), "--episodes", "1"]) == 0

    def refusal(folder, *options):
        assert main(["export", str(folder), str(runs / "refused.pt2"), *options]) == 1
        assert not (runs / "refused.pt2").exists()
        return capsys.readouterr().err

    run = shutil.copytree(runs / "normalize/ppo/CartPole-v1_1", runs / "broken")
    assert "no wrapper 'Nothing' among ['VecFrameStack'" in refusal(run, "--outside", "Nothing")

    earlier = PPO.load(run / "best_model.zip")
    earlier.num_timesteps -= 32
    earlier.save(run / "best_model.zip")
    assert "accept that with --any-statistics" in refusal(run, "--best")
    assert main(["export", str(run), str(runs / "best.pt2"), "--best", "--any-statistics"]) == 0

    arguments = run / "CartPole-v1/args.yml"
    arguments.write_text(arguments.read_text().replace("CartPole-v1", "CartPole-v-1"))
    assert "as --env ID" in refusal(run)
    assert main(["export", str(run), str(runs / "new.pt2"), "--env", "CartPole-v1"]) == 0

    for name in ("CartPole-v1/args.yml", "CartPole-v1/config.yml", "CartPole-v1.zip"):
        content = (run / name).read_bytes()
        (run / name).write_bytes(b"")
        assert f"{name}' is empty" in refusal(run)
        (run / name).write_bytes(content)
    (run / "CartPole-v1/vecnormalize.pkl").unlink()
    assert "vecnormalize.pkl', are missing" in refusal(run)
    (run / "CartPole-v1.zip").unlink()
    assert "There is no model" in refusal(run)
    assert "is no run of rl-zoo" in refusal(runs / "normalize")


def test_without_rl_zoo(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)
    assert main(["export", str(tmp_path), str(tmp_path / "a.onnx")]) == 1
    assert "pip install rl_zoo3" in capsys.readouterr().err

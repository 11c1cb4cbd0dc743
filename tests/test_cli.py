import io
import json
import sys
import warnings
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from tests.helpers import SpaceEnv, run_python


class Liar(SpaceEnv):
    def __init__(self):
        super().__init__(spaces.Dict({"[bold]x[/red]\x1b$": spaces.Box(0, 1, (2,))}))
        print("Hello from the environment")

    def _observe(self):
        values = np.float32([0.5, 7 if len(self.actions) == 2 else 0.25])
        return dict.fromkeys(self.observation_space.keys(), values)


def awkward():
    grid = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    members = [
        grid,
        spaces.Discrete(2, start=1),
        spaces.Sequence(spaces.Discrete(2)),
        spaces.Text(2),
    ]
    return SpaceEnv(spaces.Tuple(members), spaces.Dict(a=spaces.Box(0, 1), b=spaces.Discrete(2)))


gym.register("tests/Liar-v0", Liar)
gym.register("tests/Awkward-v0", awkward)
gym.register(
    "tests/Open-v0",
    lambda: SpaceEnv(spaces.Sequence(spaces.Discrete(2)), spaces.Box(-np.inf, np.inf, (2,))),
)
gym.register("tests/Missing-v0", "no_such_package:Env")


def inspect(capsys, *args):
    assert main(["inspect", *map(str, args)]) == 0
    return capsys.readouterr().out


def test_the_module_prints_strict_json():
    output = run_python("-m", "gym_specs", "inspect", "CartPole-v1", "--json", "--steps", 30)
    report = json.loads(output, parse_constant=pytest.fail)
    (leaf,) = report["observation"]
    assert (leaf["shape"], leaf["tags"], leaf["scaler"]) == ([4], ["STATE"], "standard")
    assert (leaf["high"][1], leaf["observed"]["outside"], report["sb3"]) == ("inf", 0, [])


def test_levels_and_plot(capsys, tmp_path):
    options = [
        "--num-intervals",
        5,
        "--sampler",
        "linspace",
        "--steps",
        20,
        "--plot",
        tmp_path / "p.png",
    ]
    output = inspect(capsys, "Pendulum-v1", *options)
    assert "levels[0]: -2 -1 0 1 2" in output
    assert "scaler: min_max" in output
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_keys_stay_text_and_values_outside_are_reported(capsys, tmp_path):
    output = inspect(capsys, "tests/Liar-v0", "--steps", 4, "--plot", tmp_path / "p.svg")
    assert r"[bold]x[/red]\x1b$" in output
    ElementTree.parse(tmp_path / "p.svg")
    assert "observed: 0.25 to 7" in output
    assert "outside its space 1 times, first in observation 2" in output
    assert json.loads(inspect(capsys, "tests/Liar-v0", "--json"))["id"] == "tests/Liar-v0"


def test_each_finding_has_a_fix(capsys):
    findings = json.loads(inspect(capsys, "tests/Awkward-v0", "--json"))["sb3"]
    places = ["observation", *(f"observation/{n}" for n in (0, 0, 1, 2, 3)), "action"]
    assert [finding["where"] for finding in findings] == places
    assert all(finding["fixes"] for finding in findings)


def test_the_fix_for_minigrid_runs_as_printed(capsys):
    name = "minigrid:MiniGrid-Empty-5x5-v0"
    line = next(line for line in inspect(capsys, name).splitlines() if "'state'" in line)
    scope = {"sb3": sb3, "env": gym.make(name)}
    exec(line.strip(), scope)
    assert gs.observation_spec(scope["env"])["image"].check_metadata("state")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["Pendulm-v1"], "Pendulum"),
        (["no_such_package:X-v0"], "no_such_package"),
        (["tests/Missing-v0"], "no_such_package"),
        (["CartPole-v1", "--sampler", "low"], "no Box"),
        (["CartPole-v1", "--algorithm", "PP0"], "Use one of PPO"),
    ],
)
def test_a_failure_is_one_line(args, cause, capsys):
    assert main(["inspect", *args]) == 1
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert cause in line
    assert output.out == ""


class Forgetful(SpaceEnv):
    def _observe(self):
        return {} if len(self.actions) == 2 else super()._observe()


@pytest.mark.parametrize("action", [spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (24,))])
def test_awkward_keys_and_actions_get_a_report_and_fixes_that_run(
    action, capsys, tmp_path, request
):
    name, observed = f"tests/{request.node.callspec.id}-v0", spaces.Dict({"a.b": spaces.Box(0, 1)})
    gym.register(name, lambda: Forgetful(observed, action))
    report = json.loads(inspect(capsys, name, "--json", "--steps", 4, "--plot", tmp_path / "p.png"))
    seen = report["observation"][1]["observed"]
    assert (seen["count"], seen["outside"]) == (5, 1)
    assert "'a.b': This key is missing" in seen["first_outside"]
    names = {**vars(gs), "sb3": sb3, "PPO": PPO, "DQN": DQN, "env": SpaceEnv(observed, action)}
    assert [finding["where"] for finding in report["sb3"]] == ["observation/a.b", "action"]
    for finding in reversed(report["sb3"]):
        exec(finding["fixes"][0], names)
    assert names["env"].action_space != action


class Steady(SpaceEnv):
    def __init__(self):
        super().__init__(spaces.Box(-np.inf, np.inf, (4,), float))

    def _observe(self):
        values = np.array([0.3, 1e20, 0, -7e-300])
        return np.nextafter(values, 1) if len(self.actions) % 2 else values


def test_features_that_are_constant_up_to_rounding_are_drawn(capsys, tmp_path):
    gym.register("tests/Steady-v0", Steady)
    output = inspect(capsys, "tests/Steady-v0", "--steps", 4, "--plot", tmp_path / "p.png")
    assert "observed: -7e-300 to 1e+20" in output
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_prints_in_any_encoding(monkeypatch):
    observed = spaces.Dict({"é位": spaces.Sequence(spaces.Dict(a=spaces.Discrete(2)))})
    gym.register("tests/Foreign-v0", lambda: SpaceEnv(observed))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["inspect", "tests/Foreign-v0"]) == 0
    output = sys.stdout.buffer.getvalue().decode("cp1252")
    assert r"é\u4f4d: Sequence" in output
    assert "`-- a: Categorical(n=2" in output


def test_escape_codes_reach_stderr_as_text(capsys):
    def noisy():
        warnings.warn("About \x1b[2Jit", stacklevel=1)
        return SpaceEnv()

    gym.register("tests/Noisy-v0", noisy)
    assert main(["inspect", "tests/Noisy-v0"]) == 0
    assert main(["inspect", "Bad\x1b[2J-v0"]) == 1
    with pytest.raises(SystemExit):
        main(["inspect", "CartPole-v1", "\x1b[2J"])
    errors = capsys.readouterr().err
    assert ("\x1b" in errors, errors.count(r"\x1b[2J")) == (False, 3)


def run_line(output, part, env):
    """The environment that the last printed line of code with ``part`` in it makes."""
    line = [line for line in output.splitlines() if "env = " in line and part in line][-1]
    scope = {"sb3": sb3, "PPO": PPO, "SAC": SAC, "DQN": DQN, "env": env}
    exec(line.strip(), scope)
    return scope["env"]


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("dqn", spaces.Discrete(6)),
        ("SAC", spaces.Box(-1, 1, (3,))),
        ("FactorizedDQN", spaces.MultiDiscrete([3, 2])),
    ],
)
def test_the_line_for_an_algorithm_gives_the_action_that_is_shown(name, space, capsys):
    output = inspect(capsys, "tests/Awkward-v0", "--algorithm", name)
    assert f"the action becomes {space}" in output
    env = SpaceEnv(action_space=awkward().action_space)
    assert run_line(output, "algorithm=", env).action_space == space


def test_an_action_that_an_algorithm_cannot_take(capsys):
    gym.register("tests/Wide-v0", lambda: SpaceEnv(action_space=spaces.Box(-1, 1, (17,))))
    report = json.loads(inspect(capsys, "tests/Wide-v0", "--algorithm", "DQN", "--json"))
    assert (report["algorithm"]["space"], report["sizes"]) == (None, None)
    assert "FactorizedDQN" in report["algorithm"]["problem"]
    assert "DQN cannot take this action" in inspect(capsys, "tests/Wide-v0", "--algorithm", "DQN")


class Growing(SpaceEnv):
    def __init__(self, breaks=False):
        unit = spaces.Box(0, 1, (1,))
        super().__init__(spaces.Dict(jobs=spaces.Sequence(unit), net=spaces.Graph(unit, unit)))
        self.breaks = breaks

    def _observe(self):
        rows = np.zeros((2 * self.steps + 1, 1), np.float32)
        net = spaces.GraphInstance(rows[:2], rows, np.zeros((len(rows), 2), int))
        return {"jobs": tuple(rows[: self.steps]), "net": None if self.breaks else net}


def test_steps_give_the_sizes_and_a_max_length_that_holds_them(capsys):
    gym.register("tests/Growing-v0", Growing)
    output = inspect(capsys, "tests/Growing-v0", "--steps", 4)
    assert "observation/jobs: 0 to 4 elements" in output
    assert "observation/net: 1 to 2 nodes, 1 to 9 edges" in output
    env = run_line(output, "max_length={'jobs': 4, 'net': (2, 9)}", Growing())
    env.reset()
    assert all(env.step(0)[0] in env.observation_space for _ in range(4))
    with pytest.raises(ValueError, match="max_length"):
        env.step(0)


def test_a_malformed_graph_is_reported_and_not_measured(capsys):
    gym.register("tests/Broken-v0", lambda: Growing(breaks=True))
    report = json.loads(inspect(capsys, "tests/Broken-v0", "--steps", 2, "--json"))
    assert report["observation"][1]["scaler"] == "sequence"
    assert report["observation"][2]["observed"]["outside"] == 3
    assert report["sizes"]["seen"] == {"jobs": {"elements": [0, 2]}}


def test_a_module_is_found_in_the_current_folder(capsys, tmp_path, monkeypatch):
    source = "import gymnasium; gymnasium.register('Mine-v0', 'tests.helpers:SpaceEnv')"
    (tmp_path / "my_own_envs.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    assert "action: Categorical(n=2" in inspect(capsys, "my_own_envs:Mine-v0")


def test_an_algorithm_gets_the_given_number_of_levels(capsys):
    output = inspect(capsys, "Pendulum-v1", "--algorithm", "DQN", "--num-intervals", 5)
    assert "the action becomes Discrete(5)" in output
    assert run_line(output, "algorithm=", gym.make("Pendulum-v1")).action_space.n == 5


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        (["Pendulum-v1", "--algorithm", "sac"], "SAC, 'Pendulum-v1')"),
        (["Pendulum-v1", "--num-intervals", 7], "PPO, 'Pendulum-v1', num_intervals=7)"),
        (["tests/Open-v0", "--steps", 9], "action_bounds=(-1, 1), max_length="),
    ],
)
def test_the_first_advice_is_a_call_of_make_that_runs(args, keywords, capsys):
    line = next(line for line in inspect(capsys, *args).splitlines() if "sb3." in line)
    assert keywords in line
    scope = {"sb3": sb3, "PPO": PPO, "SAC": SAC}
    exec(line.strip(), scope)
    assert scope["model"].get_env().envs[0].spec.id == args[0]


@pytest.mark.parametrize(("name", "is_advised"), [("SAC", False), ("QRDQN", True)])
def test_only_its_kin_get_the_advice_for_dqn(name, is_advised, capsys):
    output = inspect(capsys, "Pendulum-v1", "--algorithm", name)
    assert ("DQN takes only" in output) == is_advised

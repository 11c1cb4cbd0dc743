"""Each benchmark runs once at a small size, with its own checks. No time is looked at."""

import dataclasses
import importlib.util
import json
import math
import re
import sys

import pytest

from benchmarks.__main__ import PARTS
from benchmarks.timing import Race
from tests.helpers import ROOT, run_python

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore:You have specified a mini-batch"),
]
# Only the part that needs d3rlpy is not marked so: it runs in the pass on the oldest Gymnasium.
slow = pytest.mark.slow

SMALL = {
    "agents": {"EXPORTS": 2, "STARTS": 1},
    "batches": {"MANY": 32, "FEW": 2},
    "channels": {"FRAMES": 16},
    "games": {"FOUR_GAMES": 100, "SPREAD_GAMES": 2},
    "learning": {"EVALUATIONS": 1},
    "make": {"MANY": 32},
    "make_learning": {"EPISODES": 2},
    "meanings": {"ENVS": 1, "EPOCHS": 1},
    "replay": {"STEPS": 300},
    "samplers": {"EPISODES": 1},
    "structure_learning": {"EPISODES": 8, "PPO": {"n_envs": 2, "n_steps": 32, "n_epochs": 1}},
}
NEEDS = {"games": "supersuit", "offline": "d3rlpy", "sizes": "torch_geometric"}
USED_BY_OTHERS = {"__init__", "environments", "learning_runs", "structure_tasks", "timing"}


@pytest.fixture
def benchmark(monkeypatch):
    """Gives a module of the benchmarks at its small size, whose ``main`` reads the arguments."""

    def load(name, *arguments):
        if name in NEEDS:
            pytest.importorskip(NEEDS[name])
        module = importlib.import_module(f"benchmarks.{name}")
        for constant, size in SMALL.get(name, {}).items():
            monkeypatch.setattr(module, constant, size)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return module

    return load


def numbers_after_colons(text):
    return [float(number) for number in re.findall(r": (-?[\d.]+)", text)]


def test_no_benchmark_is_left_out():
    named = re.findall(r'benchmark\("(\w+)"', (ROOT / "tests/test_benchmarks.py").read_text())
    modules = {file.stem for file in (ROOT / "benchmarks").glob("*.py")}
    assert modules - {"__main__", *PARTS, *named} == USED_BY_OTHERS


@pytest.mark.parametrize(
    "part",
    [pytest.param(p, marks=[] if p == "offline" else slow) for p in PARTS if p != "specs"],
)
def test_the_contenders_of_each_case_agree_or_train(part, benchmark):
    cases = list(benchmark(part).cases("cpu"))
    assert cases
    for case in cases:
        models = case.run_once()
        if isinstance(case, Race):
            assert min(model.num_timesteps for model in models) >= case.steps


@slow
@pytest.mark.skipif(not importlib.util.find_spec("torchrl"), reason="it is optional")
def test_the_command_prints_the_cases_of_specs():
    # In a process of its own, since importing TorchRL switches off the checks of distributions.
    code = "from benchmarks import __main__, timing; timing.ROUNDS = 1; __main__.main()"
    rows = run_python("-c", code, "specs").splitlines()[3:-2]
    names = [row.split()[0] for row in rows]
    assert names[::3] == ["Bounded.rand", "Composite.rand", "Composite.zero"]


@slow
def test_exports_and_starts(benchmark, capsys):
    benchmark("agents").main()
    names = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert names == [".pt2", ".onnx", "load_agent", "onnxruntime"]


@slow
def test_agents_repeat_episodes(benchmark, capsys):
    module = benchmark("agent_episodes", "blackjack")
    module.main()
    assert capsys.readouterr().out.count("the same 200 actions") == 2
    for case in module.CASES[1:]:  # The tests of export have their kinds of agent.
        model, _, _ = case()
        assert model.num_timesteps >= 64
        model.get_env().close()


@slow
@pytest.mark.parametrize("run", ["tic_tac_toe", "connect_four", "spread_state", "spread_supersuit"])
def test_games(run, benchmark, capsys):
    benchmark("games", run, "--steps", 1).main()
    assert re.search(r"1 steps: (lost lines: \d|wins 0\.\d|return -\d)", capsys.readouterr().out)


@slow
def test_the_table_of_the_manual_comes_from_the_stored_runs(benchmark, tmp_path):
    benchmark("learning", "--no-training", "--output", tmp_path).main()
    name = "learning_table.txt"
    assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text()


@slow
def test_each_form_of_action_trains(benchmark, tmp_path):
    pytest.importorskip("gym_platform")
    module = benchmark("learning")
    small = [dataclasses.replace(c, steps=8, copies=1, episodes=1) for c in module.CONTENDERS]
    module.train_missing(small, [0], tmp_path)
    curves = [json.loads(file.read_text())["curve"] for file in tmp_path.glob("*.json")]
    assert [steps for ((steps, _),) in curves] == [8] * len(small)


@slow
def test_make_beside_stock(benchmark):
    module = benchmark("make_learning")
    for setup in module.SETUPS:
        assert 8 <= module.mean_return("dqn_cart_pole", setup, 0, steps=8) <= 500
    assert 0 <= module.mean_return("loose_bounds", "make", 0, steps=1) <= 1
    assert module.entropy_on_real_states(0, steps=64) <= math.log(2)  # That of a uniform action.


@slow
def test_phrases(benchmark, capsys):
    benchmark("phrases", "--steps", 1, "--seeds", 0).main()
    shares = re.findall(r"trained ([\d.]+)", capsys.readouterr().out)
    assert [0 < float(share) <= 1 for share in shares] == [True, True]


@slow
def test_structures_learn(benchmark, capsys):
    benchmark("structure_learning", "--steps", 1, "--seeds", 0).main()
    returns = numbers_after_colons(capsys.readouterr().out)
    assert [0 <= mean <= 1 for mean in returns] == [True] * 5


@slow
def test_growth(benchmark, capsys):
    benchmark("sizes").print_growth(most=100)
    assert "10 x 10 elements" in capsys.readouterr().out
    benchmark("structure").print_growth(most=10)
    assert "each=, elements: 10:" in capsys.readouterr().out


@slow
def test_the_room_of_replay(benchmark, capsys, tmp_path):
    pytest.importorskip("psutil")
    benchmark("replay").print_bytes(300)
    ratios = re.findall(r"which is ([\d.]+) times", capsys.readouterr().out)
    assert [float(ratio) > 1 for ratio in ratios] == [True] * 4
    benchmark("replay").print_scale(1000, tmp_path, use_sb3=False)
    assert "the buffer 0.00" in capsys.readouterr().out


@slow
def test_samplers(benchmark, capsys, tmp_path):
    benchmark("samplers").returns(steps=8, seeds=1)
    assert [mean < -100 for mean in numbers_after_colons(capsys.readouterr().out)] == [True] * 3
    benchmark("samplers").picture(tmp_path / "levels.png")
    assert (tmp_path / "levels.png").read_bytes().startswith(b"\x89PNG")


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_stress(benchmark, capsys):
    stress = benchmark("stress")
    stress.many_steps(10)
    stress.fit("quantile", 10_000)
    stress.many_leaves(2)
    assert len(capsys.readouterr().out.splitlines()) == 2 + 1 + 7
    # This one caps the memory of its process.
    assert run_python("-c", "from benchmarks import stress; stress.limits()").count("refused") == 9

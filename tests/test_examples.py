import importlib.util
import re
import socket

import pytest

from gym_specs import load_agent
from tests.helpers import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.long]


def example(name, *args, cwd=ROOT):
    return run_python(ROOT / "examples" / f"{name}.py", *args, cwd=cwd).strip().splitlines()


def last_number(line):
    return float(line.split()[-1])


def test_the_quickstart_learns_beside_an_unrelated_wrappers_module(tmp_path, monkeypatch):
    (tmp_path / "wrappers.py").write_text("raise ImportError('the wrong wrappers')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lines = example("quickstart", "--seed", 0, "--out", "agent", cwd=tmp_path)
    before, after = (last_number(line) for line in lines if line.startswith("Mean return"))
    assert before < -1000 < -250 < after
    assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == [
        "agent.pt2",
        "model.zip",
    ]


def test_ppo_solves_minigrid():
    assert last_number(example("any_env_into_sb3", "minigrid", "--episodes", 4)[-1]) > 0.9


def test_a_batch_of_cart_poles_learns_to_the_time_limit(tmp_path):
    assert last_number(example("many_cart_poles", cwd=tmp_path)[-1]) > 300  # At random it is 10.


def test_self_play_writes_the_tensors_that_its_page_gives(tmp_path):
    example("self_play", "--steps", 4096, "--out", tmp_path / "a.onnx")
    page, agent = (ROOT / "examples/self_play.html").read_text(), load_agent(tmp_path / "a.onnx")
    tensors = re.findall(r'([\w/]+)"?: new ort.Tensor\("(\w+)", .*, (\[1, .*\])\),', page)
    ports = agent._manifest.inputs
    assert tensors == [(port.name, port.dtype.name, str([1, *port.shape])) for port in ports]


def test_the_driver_of_fill_buffer_reaches_the_flag_and_an_untrained_sac_does_not():
    lines = example("fill_buffer", "--steps", 120, "--episodes", 3)
    recorded, empty, filled = map(last_number, lines)
    assert max(empty, filled) <= 0 < 80 < recorded


def test_custom_sampler():
    lines = example("custom_sampler")
    assert [line.split("]")[0].split() for line in lines] == [
        ["[-2.", "-0.25", "0.", "0.25", "2."]
    ] * 3


def test_hopper():
    lines = example("hopper_ppo", "--steps", 128)
    assert lines[0] == "MultiDiscrete([7 7 7])"
    assert last_number(lines[-1]) > 0


def test_samplers_from_data():
    linspace, quantile, kmeans = map(last_number, example("samplers_from_data", "--steps", 400))
    assert 0 < kmeans < min(linspace, quantile)


def test_serve_scaler():
    assert example("serve_scaler", "--steps", 50)[-1] == "Identical: True"


def test_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2".split()
    script = "examples/distributed_scaler.py"
    output = run_python("-m", "torch.distributed.run", *options, script, timeout=120)
    first, second = re.findall(r"count=.*", output)
    assert first == second
    assert first.startswith("count=1200 ")


def test_the_best_job_is_learned():
    (line,) = example("varying_sizes", "jobs", "--steps", 4000, "--episodes", 200)
    assert last_number(line) > 0.5  # By chance it is 0.14.


@pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="it is optional")
def test_geometric_layers_route_packets_on_larger_graphs_too():
    small, large = example("geometric_encoder", "--steps", 2000, "--episodes", 100)
    assert last_number(small) > 0.6
    assert last_number(large) > 0.4


def test_a_loop_of_ones_own_learns_exports_and_plays_without_sb3(tmp_path, monkeypatch):
    for package in ("stable_baselines3", "sb3_contrib"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('blocked')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (line,) = example("own_loop", "--updates", 30, "--out", tmp_path / "a.pt2")
    assert last_number(line) > 8.5  # Before training it is about 4.


def test_a_clone_comes_within_a_tenth_of_the_recorded_return(tmp_path):
    lines = example("clone_behaviour", "--episodes", 60, "--steps", 2048, cwd=tmp_path)
    recorded, cloned, trained_on = map(last_number, lines)
    assert recorded > 9.5
    assert min(cloned, trained_on) > 0.9 * recorded


def test_a_file_with_a_sentence_model_plays_an_order(tmp_path):
    lines = example("follow_orders", "--steps", 1, "--episodes", 1, "--out", tmp_path / "a.pt2")
    assert any(re.fullmatch(r"'go to .+': [a-z, ]+: (done|failed)", line) for line in lines)
    assert load_agent(tmp_path / "a.pt2").info["pretrained"] == [
        "sentence-transformers/all-MiniLM-L6-v2"
    ]


def test_the_rows_of_a_job_shop_give_a_better_schedule_than_chance():
    pytest.importorskip("JSSEnv")
    (line,) = example("job_shop", "--steps", 2000)
    assert 1231 <= int(re.search(r"Makespan: (\d+)", line)[1]) < 1800  # The optimum, and chance.


def test_battleship_never_shoots_a_cell_twice():
    pytest.importorskip("popgym")
    lines = example("battleship", "--steps", 512, "--episodes", 8)  # It asserts that at each step.
    assert [12 <= float(line.split()[-2]) <= 64 for line in lines] == [True, True]

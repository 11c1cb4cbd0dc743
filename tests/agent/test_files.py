"""Agent files: they need nothing else to run, they check their input, and bad ones are refused."""

import json
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import (
    ONNX,
    Tape,
    assert_repeats,
    both_formats,
    make_lively,
    needs_onnx,
    record,
    rewrite_manifest,
)
from tests.helpers import ACCELERATOR, ROOT, SpaceEnv, run_python

OBSERVATIONS = spaces.Dict(
    arm=spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=1))),
    clock=spaces.Box(0, 9, (1,)),
    word=spaces.Text(3, charset="ab"),
)
ACTIONS = spaces.Dict(grip=spaces.Box(0, 5, ()), move=spaces.Box(-9, 9, (2,), np.float64))
GOOD = {"arm": (np.float32([0.5, -0.5]), 2), "clock": np.float32([1]), "word": "ab"}


@pytest.fixture(scope="module")
def model():
    env = sb3.adapt(Tape(SpaceEnv(OBSERVATIONS, ACTIONS)), drop="clock")
    env = wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2))
    return make_lively(PPO("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0))


@pytest.fixture(scope="module", params=[".pt2", ONNX])
def path(request, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "new folder" / f"agent{request.param}"
    sb3.export_agent(model, path, ignore=[Tape])
    return path


@pytest.fixture(scope="module")
def agent(path):
    return gs.load_agent(path)


def test_reset_clears_the_history(agent, model):
    assert assert_repeats(agent, record(model, 10)) > 1
    agent.reset()
    first = agent(GOOD)["move"]
    agent({**GOOD, "word": "b"})
    assert agent(GOOD)["move"].tolist() != first.tolist()
    agent.reset()
    assert agent(GOOD)["move"].tolist() == first.tolist()
    assert agent(GOOD) in ACTIONS


@pytest.mark.parametrize(
    ("observation", "error", "message"),
    [
        ({"arm": GOOD["arm"], "clock": [1]}, ValueError, "At 'word': This key is missing"),
        ({**GOOD, "wrod": "a"}, ValueError, "At 'wrod': This key is not expected"),
        ({**GOOD, "arm": ([[0, 0]], 2)}, ValueError, r"At 'arm/0'.*shape \(2,\), got \(1, 2\)"),
        ({**GOOD, "arm": ([0, 0], 0)}, ValueError, "At 'arm/1'.*from 1 to 3, got 0"),
        ({**GOOD, "arm": ([0, 0], 1.5)}, ValueError, "At 'arm/1'.*from 1 to 3, got 1.5"),
        ({**GOOD, "arm": ([0, np.nan], 1)}, ValueError, r"At 'arm/0'.*got nan at index \[1\]"),
        ({**GOOD, "arm": ([np.inf, 0], 1)}, ValueError, "At 'arm/0'.*finite.*got inf"),
        ({**GOOD, "arm": ([1e300, 0], 1)}, ValueError, "At 'arm/0'.*fit float32"),
        ({**GOOD, "arm": ("up", 1)}, TypeError, "At 'arm/0'.*real numbers"),
        ({**GOOD, "word": "abc"}, ValueError, r"At 'word'.*\['c'\]"),
        ({**GOOD, "word": ["a", "b"]}, TypeError, "At 'word': Expected a string"),
        ((GOOD, {}), TypeError, "Expected a dict with the keys"),
    ],
)
def test_a_bad_observation_is_named_and_leaves_the_state_unchanged(
    agent, observation, error, message
):
    agent.reset()
    expected = agent(GOOD)["move"]
    agent.reset()
    with pytest.raises(error, match=message):
        agent(observation)
    assert agent(GOOD)["move"].tolist() == expected.tolist()


def test_lists_and_values_outside_a_box_are_accepted(agent, model):
    agent.reset()
    action = agent({**GOOD, "arm": [[3, -0.5], torch.tensor(2)]})
    one_hot, ids = [0, 1, 0], [1, 2, 0]
    seen = np.array([*[3, -0.5] * 2, *one_hot * 2, *ids * 2])
    expected = model.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose([action["grip"], *action["move"]], expected, atol=1e-5)


STANDALONE = """
import json, sys
import numpy as np

path = sys.argv[1]
if path.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    text = session.get_modelmeta().custom_metadata_map["gym_specs_agent.json"]
    names = [output.name for output in session.get_outputs()]
    run = lambda inputs: dict(zip(names, session.run(None, inputs)))
else:
    import torch
    files = {"gym_specs_agent.json": ""}
    module = torch.export.load(path, extra_files=files).module()
    text = files["gym_specs_agent.json"]
    def run(inputs):
        outputs = module({name: torch.from_numpy(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

states = {s["name"]: np.zeros([3, *s["shape"]], s["dtype"]) for s in json.loads(text)["states"]}
for x, starts in ((-1, [True] * 3), (0.5, [False, True, False])):
    outputs = run({
        "observation/arm/0": np.float32([[x, -0.5]] * 3),
        "observation/arm/1": np.int64([2] * 3),
        "observation/word": np.uint8([[1, 2, 0]] * 3),
        **states,
        "episode_start": np.array(starts),
    })
    states = {name: outputs["next_" + name] for name in states}
assert not {"gym_specs", "gymnasium", "stable_baselines3"} & set(sys.modules)
assert path.endswith(".pt2") or "torch" not in sys.modules
print(json.dumps({name: x.tolist() for name, x in outputs.items()}))
"""


def test_the_file_stands_alone_and_takes_a_batch(agent, path):
    outputs = json.loads(run_python("-c", STANDALONE, path, cwd=path.parent))
    agent.reset()
    restarted = agent(GOOD)
    agent.reset()
    agent({**GOOD, "arm": ([-1, -0.5], 2)})
    continued = agent(GOOD)
    for key in ACTIONS:
        expected = [continued[key], restarted[key], continued[key]]
        np.testing.assert_allclose(outputs[f"action/{key}"], expected, atol=1e-5)


def test_the_file_holds_no_local_path(path):
    assert sys.prefix.encode() not in path.read_bytes()
    assert gs.__path__[0].encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 4'), "version 4.*Upgrade gym-specs"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "a version from 1 up"),
        (lambda text: text.replace('"states"', '"other"'), "manifest is damaged.*states"),
        (lambda text: text.replace("TextIds", "Tokens"), "Unknown step 'Tokens'"),
        (lambda text: text[:50], "manifest is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(path, change, message, tmp_path):
    rewrite_manifest(path, tmp_path / path.name, change)
    with pytest.raises(ValueError, match=f"Cannot load the agent.*{path.name}.*{message}"):
        gs.load_agent(tmp_path / path.name)


def test_truncated_and_foreign_files_are_refused(path, tmp_path):
    content, target = path.read_bytes(), tmp_path / path.name
    for damaged in (b"", content[:100], content[: len(content) // 2], content[:-30], b"text\n"):
        target.write_bytes(damaged)
        with pytest.raises(ValueError, match="Cannot load the agent.*truncated"):
            gs.load_agent(target)
    with pytest.raises(FileNotFoundError):
        gs.load_agent(tmp_path / f"missing{path.suffix}")


def test_other_files_of_torch_and_sb3_are_refused(tmp_path):
    model = PPO("MlpPolicy", SpaceEnv())
    sb3.export_policy(model, tmp_path / "policy.pt2")
    with pytest.raises(ValueError, match="no manifest.*export_policy"):
        gs.load_agent(tmp_path / "policy.pt2")
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match=r"must end in \.pt2 or \.onnx"):
        gs.load_agent(tmp_path / "model.zip")


@needs_onnx
def test_onnx_without_its_runtime_or_its_device(tmp_path, monkeypatch):
    (tmp_path / "agent.onnx").touch()
    with pytest.raises(ValueError, match="cannot run on 'mps'"):
        gs.load_agent(tmp_path / "agent.onnx", "mps")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnxruntime"):
        gs.load_agent(tmp_path / "agent.onnx")


@pytest.mark.cuda
def test_on_a_gpu(model, tmp_path):
    sb3.export_agent(model, tmp_path / "agent.pt2", ignore=[Tape])
    assert assert_repeats(gs.load_agent(tmp_path / "agent.pt2", ACCELERATOR), record(model, 10)) > 1


@both_formats
def test_a_stored_agent_of_version_1_acts_as_it_did(suffix):
    stored = json.loads((ROOT / "tests/fixtures/agent_v1.json").read_text())
    if suffix == ".pt2" and torch.__version__ < stored["torch"].split("+")[0]:
        pytest.skip("a newer torch wrote it")
    agent = gs.load_agent(ROOT / f"tests/fixtures/agent_v1{suffix}")
    assert list(agent.observation_space) == ["arm", "jobs", "legal", "word"]
    for observation, (branch, value) in zip(stored["observations"], stored["actions"], strict=True):
        action = agent({**observation, "jobs": tuple(observation["jobs"])})["act"]
        assert action[0] == branch
        np.testing.assert_allclose(action[1], value, atol=1e-5)


@needs_onnx
def test_one_changed_bit_is_refused_each_time(tmp_path):
    model = PPO("MlpPolicy", SpaceEnv())
    sb3.export_agent(model, tmp_path / "a.onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gs.load_agent(tmp_path / "a.onnx")
    content = bytearray((tmp_path / "a.onnx").read_bytes())
    content[content.index(model.policy.action_net.weight.detach().cpu().numpy().tobytes())] ^= 1
    (tmp_path / "a.onnx").write_bytes(content)
    for _ in range(2):
        with pytest.raises(ValueError, match="a.onnx.*has changed since its export.*verify=False"):
            gs.load_agent(tmp_path / "a.onnx")
    agent = gs.load_agent(tmp_path / "a.onnx", verify=False)
    assert pickle.loads(pickle.dumps(agent))([0, 0]) == agent([0, 0])

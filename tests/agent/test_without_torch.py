"""What must work without torch: agents, the checks in ``_host``, and the package's imports."""

import json

import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    Graph,
    MultiBinary,
    MultiDiscrete,
    Sequence,
    Space,
    Text,
)
from hypothesis import given
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from gym_specs._host._checks import NumberCheck
from gym_specs._host._fit import fits
from gym_specs.convert import OneHotSpace
from gym_specs.convert._plain import plain_space, spec_from_config, spec_to_config
from tests.action_helpers import MaskedEnv
from tests.agent_helpers import Tape, assert_repeats_without_torch, make_lively, needs_onnx, record
from tests.helpers import ROOT, run_python, run_without_torch
from tests.strategies import nested_spaces


class Orders(Space):
    """A custom space of strings."""

    def sample(self):
        return str(self.np_random.choice(["go", "stop", "über"]))

    def contains(self, x):
        return isinstance(x, str)


class Roads(Graph):
    """A Graph space whose samples have three nodes and at most three edges."""

    def sample(self):
        return super().sample(num_nodes=3, num_edges=int(self.np_random.integers(1, 4)))


@needs_onnx
@pytest.mark.long
def test_an_agent_with_a_graph_text_a_one_hot_and_a_mask_runs_without_torch(tmp_path):
    roads, light = Roads(Box(0, 1, (2,)), Discrete(2)), OneHotSpace([2, 3])
    observation = Dict(roads=roads, word=Text(3), order=Orders(), light=light)
    bare = Tape(MaskedEnv(Discrete(4), observation), lambda _, info: info["legal"])
    env = sb3.adapt(bare, mask="legal", max_length=3, text_length=8)
    model = make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env), seed=0))
    sb3.export_agent(model, tmp_path / "a.onnx", ignore=[Tape])
    assert_repeats_without_torch(tmp_path / "a.onnx", record(model, 15))
    script = "import gym_specs; print(gym_specs.load_agent(sys.argv[1]).observation_space['light'])"
    assert run_without_torch(script, tmp_path / "a.onnx") == "OneHotSpace([2, 3])\n"


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("load_agent('tests/fixtures/agent_v1.pt2')", "pip install torch"),
        ("Bounded", "gym_specs.Bounded needs torch. Install"),
    ],
)
def test_what_needs_torch_says_so(call, advice):
    script = f"import gym_specs\ntry: gym_specs.{call}\nexcept ImportError as error: print(error)"
    assert advice in run_without_torch(script)


@needs_onnx
def test_an_onnx_agent_does_not_import_torch_even_if_it_is_installed():
    script = "import sys, gym_specs; gym_specs.load_agent(sys.argv[1]); print(*sys.modules)"
    loaded = run_python("-c", script, ROOT / "tests/fixtures/agent_v1.onnx").split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("gym_specs.")}
    assert {name for name in ours if not name.startswith("_")} == {"agent", "registration"}
    assert "torch" not in loaded


def test_a_fresh_import_gives_every_name_submodule_and_id():
    script = """
import json, gymnasium, gym_specs
listed, ids = dir(gym_specs), [name for name in gymnasium.registry if "gym_specs/" in name]
assert gym_specs.wrappers.vector.ScaleAction and gym_specs.convert.OneHotSpace
from gym_specs import *
print(json.dumps([listed, ids, [name for name in gym_specs.__all__ if name in globals()]]))
"""
    listed, ids, starred = json.loads(run_python("-c", script))
    assert starred == gs.__all__
    assert set(listed) >= {*gs.__all__, "agent", "nn", "scalers", "specs", "wrappers"}
    assert all(hasattr(gs, name) for name in listed)
    assert len(ids) == 17


def test_a_step_of_a_package_that_is_not_loaded_yet_is_read():
    config = {"type": "Unstack", "params": {}}
    script = f"from gym_specs.pipeline import Step; print(Step.from_config({config}))"
    assert run_python("-c", script) == "Unstack()\n"


@given(nested_spaces)
def test_a_space_read_from_json_matches_its_spec(space):
    spec = gs.from_space(space)
    assert plain_space(spec) == gs.to_space(spec_from_config(spec_to_config(spec)))
    assert gs.from_space(plain_space(spec)) == spec


def test_a_one_hot_space_samples_what_its_mask_allows():
    space = OneHotSpace([2, 3], seed=0)
    drawn = {tuple(space.sample(np.int8([0, 1, 1, 0, 1]))) for _ in range(30)}
    assert drawn == {(0, 1, 1, 0, 0), (0, 1, 0, 0, 1)}
    with pytest.raises(ValueError, match="allows a category in each"):
        space.sample(np.int8([0, 0, 1, 1, 1]))


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (MultiBinary(2), [0, 2], "from 0 to 1, got 2"),
        (OneHotSpace([2]), [1, 1], "exactly one 1"),
        (MultiDiscrete([2, 3], start=[1, 1]), [1, 0], r"from \[1, 1\] to \[2, 3\], got 0"),
    ],
)
def test_flags_and_indices_are_checked(space, value, message):
    with pytest.raises(ValueError, match=message):
        NumberCheck(space)(value)


@pytest.mark.parametrize(
    ("ours", "same", "other"),
    [
        (MultiBinary(2), MultiBinary((2,)), MultiBinary(3)),
        (Box(0, np.inf), Box(0, 3e38), Box(0, 9)),
        (Dict(a=Discrete(2)), Dict(a=Discrete(2)), Dict(b=Discrete(2))),
        (Sequence(Discrete(2)), Sequence(Discrete(2)), Sequence(Discrete(2), stack=True)),
        (Graph(Discrete(2), None), Graph(Discrete(2), None), Graph(Discrete(2), Discrete(1))),
    ],
)
def test_a_stored_space_fits_only_an_equivalent_space(ours, same, other):
    assert (fits(ours, same), fits(ours, other)) == (True, False)

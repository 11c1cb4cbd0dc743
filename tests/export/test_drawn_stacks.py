"""Any stack of the wrappers that an agent reproduces. AGENT_STACKS=300 draws that many."""

import os

import pytest

from tests.agent_helpers import HAS_ONNX, assert_repeats, exported, record
from tests.agent_stacks import layers_of, working_model

STACKS = int(os.environ.get("AGENT_STACKS", 6))


@pytest.mark.parametrize("seed", range(STACKS))
def test_the_agent_gives_the_actions_that_the_bare_environment_received(seed, tmp_path):
    model = working_model(seed)
    *wrappers, bare = layers_of(model.get_env())
    print(type(model).__name__, [type(wrapper).__name__ for wrapper in wrappers])
    print(bare.observation_space, "->", bare.action_space)
    episodes = record(model, steps=18)
    assert len(episodes) >= 3
    for suffix in (".pt2", ".onnx") if HAS_ONNX else (".pt2",):
        assert_repeats(exported(model, tmp_path / f"agent{suffix}"), episodes)

"""Any stack of the wrappers that an agent reproduces. AGENT_STACKS=300 draws that many."""

import os

import pytest

from gym_specs import _tree, conversion_of
from tests.agent_helpers import (
    HAS_ONNX,
    Tape,
    assert_converts,
    assert_repeats,
    assert_repeats_without_torch,
    exported,
    record,
)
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
    if HAS_ONNX:
        assert_repeats_without_torch(tmp_path / "agent.onnx", episodes)


@pytest.mark.parametrize("seed", range(5 * STACKS))
def test_a_conversion_gives_what_the_stack_showed_and_received(seed):
    model = working_model(seed)
    venv = model.get_env()
    tape = next(layer for layer in layers_of(venv) if isinstance(layer, Tape))
    first, episodes, observation = len(tape.episodes), [[]], venv.reset()
    for _ in range(18):
        action = model.predict(observation, deterministic=True)[0]
        episodes[-1].append((_tree.build(lambda _, x: x[0].copy(), observation), None, action[0]))
        observation, _, (is_over,), _ = venv.step(action)
        episodes += [[]] if is_over else []
    conversion = conversion_of(venv, ignore=[Tape])
    assert_converts(conversion, tape, venv, tape.episodes[first:], episodes)

"""A recorded graph of a Preprocessor or a discretizer gives the eager result for other inputs."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box

import gym_specs as gs
from tests.helpers import assert_same

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit"),
]


def strict_export(module, example):
    batch = torch.export.Dim("batch")
    shapes = {key: {0: batch} for key in example}
    return torch.export.export(module, (example,), dynamic_shapes=(shapes,), strict=True).module()


def jit_trace(module, example):
    return torch.jit.trace(module, (example,), strict=False, check_trace=False)


recorders = pytest.mark.parametrize("record", [strict_export, jit_trace])


class Encoder(torch.nn.Module):
    """A discretizer's ``encode`` as a module, so that it can be traced."""

    def __init__(self, discretizer):
        super().__init__()
        self.discretizer = discretizer

    def forward(self, action):
        return self.discretizer.encode(action)


@recorders
def test_a_traced_preprocessor_matches_eager(record):
    space = spaces.Dict(
        a=Box(0, 255, (3, 4, 4), np.uint8),
        b=Box(-1, 1, (2,), float),
        c=spaces.Discrete(3, start=-1),
        d=spaces.MultiDiscrete([2, 3], start=[1, 0]),
        e=spaces.MultiBinary(2),
    )
    spec, module = gs.from_space(space), gs.Preprocessor(space)
    program, obs = record(module, spec.zero((2,))), spec.rand((7,))
    assert_same(program(obs), module(obs))


@recorders
@pytest.mark.parametrize(
    "options",
    [
        {"num_intervals": 3},
        {"num_intervals": 3, "multidiscrete": True, "categorical": False},
        {"sampler": gs.CodebookSampler([[0, 1], [-1, 0], [1, -1]])},
    ],
)
def test_a_traced_discretizer_matches_eager(record, options):
    spec = gs.Composite(a=gs.Bounded(-1, 1, (2,)))
    discretizer = gs.ActionDiscretizer(spec, **options)
    index, action = discretizer.spec.rand((7,)), spec.rand((7,))
    decode = record(discretizer, discretizer.spec.zero((2,)))
    encode = record(Encoder(discretizer), spec.zero((2,)))
    assert_same(decode(index), discretizer.decode(index))
    assert_same(encode(action), discretizer.encode(action))


@recorders
def test_random_draws_stay_in_their_intervals(record):
    discretizer = gs.ActionDiscretizer({"a": Box(-1, 1, (2,))}, 3, sampler="random")
    program, index = record(discretizer, discretizer.spec.zero((2,))), discretizer.spec.rand((7,))
    assert_same(discretizer.encode(program(index)), index)
    assert not torch.equal(program(index)["a"], program(index)["a"])


def test_a_trace_bakes_in_no_one_of_branch_and_no_batch_size(monkeypatch):
    union = gs.Preprocessor(spaces.OneOf([Box(0, 1), Box(0, 1)]))
    with pytest.raises(TypeError, match="example's branch"):
        jit_trace(union, (torch.tensor(0), torch.zeros(1)))
    monkeypatch.setattr("gym_specs.discretize._levels._CHUNK", 4)
    discretizer = gs.ActionDiscretizer(Box(0, 1), sampler=gs.CodebookSampler([0, 1]))
    actions = torch.tensor([[0.9], [0.1], [0.2], [0.6], [1]])
    for encode in (discretizer.encode, jit_trace(Encoder(discretizer), actions[:2])):
        assert encode(actions).tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("bad", [-1, 9])
def test_a_trace_refuses_a_bad_index(bad):
    modules = gs.ActionDiscretizer(Box(-1, 1, (2,)), 3), gs.Preprocessor(spaces.Discrete(9))
    for module in modules:
        program = jit_trace(module, torch.tensor([0, 1]))
        for _ in range(3):  # The later runs are optimized.
            with pytest.raises(torch.jit.Error, match="Expected"):
                program(torch.tensor([0, bad]))

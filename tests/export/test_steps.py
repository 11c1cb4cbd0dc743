"""The steps that only an agent needs obey the laws of every step."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import gym_specs as gs
from gym_specs import _tree
from gym_specs._arrays import FLOAT32
from gym_specs._tree import nesting_of
from gym_specs.discretize._step import steps_of
from gym_specs.pipeline._arithmetic import Clip, Inverse, Normalize, Rescale
from gym_specs.pipeline._flatten import Concatenate, OneHots, Renumber
from gym_specs.pipeline._memory import StackFrames, Unstack
from gym_specs.pipeline._nesting import Chain
from gym_specs.pipeline._values import AsNumbers, Shift
from gym_specs.pipeline.actions._masks import AddMask, ObeyMask
from tests.step_laws import assert_obeys_the_laws

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)
GRID = gs.Bounded(3, 7, (2, 3))
WHOLE = gs.Bounded(0, 3, (2, 3), dtype=torch.int16)
INDICES = gs.MultiCategorical([[2, 3], [4, 2]], dtype=torch.int8, start=[[1, 0], [-2, 5]])
PAIR = gs.from_space(
    spaces.Dict([("z", spaces.Box(0, 1, (2,))), ("a", spaces.Box(-5, 5, (3,), np.int8))])
)
CENTER, SCALE = np.arange(6.0).reshape(2, 3), np.full((2, 3), 0.3)

LOSSLESS = [
    (Normalize(CENTER, SCALE, FLOAT32), GRID),
    (Normalize(CENTER.astype(FLOAT32), SCALE.astype(FLOAT32), INT16), WHOLE),
    (Rescale(SCALE.astype(FLOAT32), CENTER.astype(FLOAT32)), GRID),
    (Rescale(np.full((2, 3), 2, INT16), CENTER.astype(INT16)), WHOLE),
    (Inverse(Clip(np.array(3, FLOAT32), np.array(7, FLOAT32)), gs.Unbounded((2, 3))), GRID),
    (AsNumbers(), INDICES),
    (OneHots(Shift.of(INDICES)), INDICES),
    (Renumber(np.array([3, 1, 0, 2], np.int32), INT16), WHOLE),
    (Concatenate(nesting_of(PAIR), (2, 3), (FLOAT32, INT8)), PAIR),
    (StackFrames(3, -1, np.zeros((2, 3), FLOAT32)), GRID),
    (StackFrames(1, -2, np.zeros((2, 3), FLOAT32)), GRID),
    (StackFrames(2, -2), INDICES),
    (Unstack(), WHOLE),
    (AddMask(4, ("a",), 1), PAIR),
    (ObeyMask(np.array([2, 3, 4, 2]), Shift.of(INDICES)), INDICES),
]


def discretizing(spec, *args, **options):
    return Chain(tuple(steps_of(gs.ActionDiscretizer(spec, *args, **options)))), spec


LOSSY = [
    (Clip(np.array(4, FLOAT32), np.array(5, FLOAT32)), GRID),
    discretizing(GRID, 3),
    discretizing(WHOLE, multidiscrete=True),
    discretizing(PAIR, 3, sampler="random", action_key="z", out_action_key="y"),
    discretizing(PAIR["z"], sampler=gs.CodebookSampler([[0, 1], [0.5, 0.25]])),
]


@pytest.mark.parametrize("batch", [(), (1,), (4, 2)])
@pytest.mark.parametrize("case", LOSSLESS + LOSSY, ids=lambda case: type(case[0]).__name__)
def test_the_laws(case, batch):
    step, spec = case
    is_lossless = any(case is other for other in LOSSLESS)
    for seed in range(3):
        x = spec.rand(batch, generator=torch.Generator().manual_seed(seed))
        x = _tree.build(lambda _, leaf: leaf.numpy(), x)
        assert_obeys_the_laws(step, spec, x, is_lossless=is_lossless, tolerance=1e-5)


def test_a_stack_of_frames_moves_on():
    step = StackFrames(3, -1, np.array([9, 9]))
    stack = step.encode(np.array([1, 2]))
    assert stack.tolist() == [9, 9, 9, 9, 1, 2]
    assert step.next_state(stack, np.array([3, 4])).tolist() == [9, 9, 1, 2, 3, 4]

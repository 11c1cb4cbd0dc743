import copy
import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import gym_specs as gs
from gym_specs import _tree, sb3, specs
from gym_specs.convert._plain import spec_from_config, spec_to_config
from gym_specs.pipeline import take_routes
from gym_specs.pipeline._axes import AddAxis, MoveAxis, Reshape
from gym_specs.pipeline._nesting import Chain, Leafwise, Regroup
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._rules import rule_for
from gym_specs.pipeline._step import Step
from gym_specs.pipeline._text import TextIds
from gym_specs.pipeline._unadapted_form import UnadaptedForm
from gym_specs.pipeline._values import Cast, Label, Shift
from tests import strategies
from tests.helpers import SpaceEnv
from tests.step_laws import assert_close, assert_obeys_the_laws, through_json
from tests.strategies import examples

batches = st.sampled_from([(), (1,), (2, 3)])
images = st.sampled_from([(5, 6, 3), (12, 8, 8), (3, 6, 6)]).map(lambda s: Box(0, 255, s, np.uint8))
flat_leaves = strategies.array_spaces | strategies.texts | images
fixed_spaces = st.recursive(flat_leaves, strategies._containers, max_leaves=5)
quick = examples(50)


def member(spec, batch=()):
    return spec.to_numpy(spec.rand(batch))


@given(strategies.nested_spaces | strategies.exact_boxes)
def test_the_spec_of_a_space_survives_json(space):
    spec = gs.from_space(space)
    stored = spec_from_config(json.loads(json.dumps(spec_to_config(spec), allow_nan=False)))
    assert stored == spec
    assert repr(stored) == repr(spec)


def test_only_the_json_part_of_meta_is_stored():
    spec = gs.OneHot(3, meta={"unit": "m", "callback": print})
    stored = spec_from_config(spec_to_config(spec))
    assert (stored, stored.meta) == (spec, {"unit": "m"})


@quick
@given(strategies.array_spaces, batches, st.data())
def test_steps_that_move_elements_obey_the_laws(space, batch, data):
    spec = gs.from_space(space)
    steps = [AddAxis(spec.ndim), Reshape(space.shape, (spec.shape.numel(),)), Label({"unit": "m"})]
    if spec.ndim:
        axes = st.integers(-spec.ndim, -1)
        steps.append(MoveAxis(data.draw(axes), data.draw(axes)))
    for step in [*steps, Chain((steps[1], AddAxis(1), MoveAxis(-1, -2)))]:
        assert_obeys_the_laws(step, spec, member(spec, batch))


@quick
@given(strategies.discretes() | strategies.multi_discretes(), batches)
def test_shift_obeys_the_laws(space, batch):
    spec = gs.from_space(space)
    x = member(spec, batch)
    assert_obeys_the_laws(Shift.of(spec), spec, x)
    assert Shift.of(spec).encode(x).tolist() == (x.astype(int) - space.start.astype(int)).tolist()


@pytest.mark.parametrize(
    ("space", "dtype", "is_lossless"),
    [
        (Box(0, 255, (2, 3), np.uint8), "int16", True),
        (Box(-np.inf, 3, (2,)), "float64", True),
        (Box(-2.5, 3.5, (2,)), "int8", False),
        (Box(-2, 3, (), np.int32), "bool", False),
    ],
)
def test_cast_obeys_the_laws(space, dtype, is_lossless):
    spec, step = gs.from_space(space), Cast(space.dtype, np.dtype(dtype))
    assert_obeys_the_laws(step, spec, member(spec, (9,)), is_lossless=is_lossless)


@pytest.mark.parametrize(
    ("spec", "text", "ids"),
    [(gs.Text(3, charset="cba"), "ca", [3, 1, 0]), (gs.NonTensor(""), "é", [196, 170, 0])],
)
def test_text_ids_obey_the_laws(spec, text, ids):
    step = TextIds.of(spec, 3)
    assert step.encode(text).tolist() == ids
    assert_obeys_the_laws(step, spec, text)
    assert_obeys_the_laws(step, spec, np.array([[text], [text[0]]], dtype=object))


@quick
@given(
    strategies._containers(
        st.recursive(strategies.array_spaces, strategies._containers, max_leaves=3)
    ),
    batches,
)
def test_steps_of_nested_values_obey_the_laws(space, batch):
    spec = gs.from_space(space)
    x, paths = member(spec, batch), spec.paths()
    added = {path: AddAxis(_tree.get(spec, path).ndim) for path in paths[::2]}
    assert_obeys_the_laws(Leafwise(added), spec, x)
    assert_obeys_the_laws(Regroup.into_dict(spec, dict(enumerate(paths))), spec, x)


def test_a_regrouping_loses_what_it_leaves_out():
    spec = gs.from_space({"a": (Discrete(2), Discrete(3)), "b": {"c": Discrete(4)}})
    pipeline = Pipeline(spec, [Regroup.into_dict(spec, {"kept": ("a", 1)})])
    assert pipeline.encode({"a": (0, 2), "b": {"c": 3}}) == {"kept": 2}
    assert pipeline.decode({"kept": 2}) == {"a": (None, 2)}
    assert pipeline.origins() == {("kept",): (("a", 1),)}
    with pytest.raises(ValueError, match="At 'b/c': This key is missing"):
        pipeline.encode({"a": (0, 2), "b": {}})
    with pytest.raises(ValueError, match="At 'kept': This key is missing"):
        pipeline.decode({})


def pipeline_of(env):
    """All our wrappers of a stack, as one."""
    if not hasattr(env, "env"):
        return Pipeline(gs.observation_spec(env))
    inner = pipeline_of(env.env)
    return Pipeline(inner.source, inner.steps + env._pipeline.steps)


@pytest.mark.filterwarnings("ignore:observation")
@quick
@given(fixed_spaces)
def test_adapt_is_one_pipeline_that_can_be_stored_and_undone(space):
    inner = SpaceEnv(copy.deepcopy(space))
    env = sb3.adapt(inner)
    seen, shown = env.reset(seed=0)[0], inner.observations[0]
    pipeline = through_json(pipeline_of(env))
    assert pipeline.target == gs.observation_spec(env)
    assert not any(rule_for(leaf) for _, leaf in _tree.leaves(pipeline.target))
    assert_close(pipeline.encode(shown), seen)
    assert_close(pipeline.decode(seen), shown)
    # A space alone, as a worker process sends it, still tells the own form.
    sent = gs.from_space(pickle.loads(pickle.dumps(env.observation_space)))
    own = UnadaptedForm(sent, take_routes(sent))
    assert set(own.paths) == set(pipeline.source.paths())
    restored = own.pipeline.decode(seen)
    for path, leaf in _tree.leaves(pipeline.source):
        if isinstance(leaf, (specs.Bounded, specs.Unbounded)):
            assert_close(_tree.get(restored, path), _tree.get(shown, path))


def test_an_unknown_step_is_refused():
    with pytest.raises(ValueError, match="Unknown step 'Warp'. A newer gym-specs"):
        Step.from_config({"type": "Warp", "params": {}})


def test_a_wrapper_refuses_a_batch_from_its_environment():
    env = sb3.adapt(SpaceEnv(spaces.Dict(x=Box(0, 1, ()))))
    with pytest.raises(ValueError, match=r"At 'x': Expected the shape \(\), got \(2,\)"):
        env.observation({"x": np.zeros(2)})

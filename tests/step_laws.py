"""The laws of a step, as one check."""

import json

import numpy as np
import torch

from gym_specs import _tree
from gym_specs._arrays import as_array, as_tensor
from gym_specs.convert._internal import spec_from_config
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._step import Context, StatefulStep, Step


def leaves(value):
    return {
        path: as_array(leaf) if isinstance(leaf, torch.Tensor) else np.asarray(leaf)
        for path, leaf in _tree.leaves(value)
    }


def assert_close(actual, expected, tolerance=0):
    actual, expected = leaves(actual), leaves(expected)
    assert actual.keys() == expected.keys()
    for path, leaf in expected.items():
        assert actual[path].shape == leaf.shape, path
        if leaf.dtype.kind in "biuf":
            assert actual[path].dtype == leaf.dtype, path
        if tolerance and leaf.dtype.kind == "f":
            np.testing.assert_allclose(actual[path], leaf, rtol=tolerance, atol=tolerance)
        else:
            assert actual[path].tolist() == leaf.tolist(), path


def as_tensors(value):
    def convert(_, leaf):
        return as_tensor(leaf) if np.asarray(leaf).dtype.kind in "biuf" else leaf

    return _tree.build(convert, value)


def through_json(pipeline):
    config = json.loads(json.dumps(pipeline.to_config(), allow_nan=False))
    return Pipeline(spec_from_config(config["source"]), map(Step.from_config, config["steps"]))


def assert_obeys_the_laws(step, spec, x, *, is_lossless=True, tolerance=0):
    """``x`` is a member of ``spec`` in NumPy, with any leading axes."""
    before = {path: leaf.copy() for path, leaf in leaves(x).items()}
    y = step.encode(x)
    step.output_spec(spec).assert_is_in(y)
    if is_lossless:
        assert_close(step.decode(y), x, tolerance)
    assert_close(step.encode(step.decode(y)), y, tolerance)
    if not step.runs_on_host:
        assert_close(step.encode(as_tensors(x)), y, tolerance)
        assert_close(step.decode(as_tensors(y)), step.decode(y), tolerance)
    assert_close(step.encode_in(x, Context()), y)
    assert_close(step.decode_in(y, Context()), step.decode(y))
    if isinstance(step, StatefulStep):
        assert_remembers_lawfully(step, spec, x)

    copied = Step.from_config(json.loads(json.dumps(step.to_config(), allow_nan=False)))
    assert copied == step
    assert_close(copied.encode(x), y)
    pipeline = Pipeline(spec, [step])
    stored = through_json(pipeline)
    assert (stored.source, stored.target) == (pipeline.source, pipeline.target)
    assert all(leaf.tolist() == before[path].tolist() for path, leaf in leaves(x).items())


def assert_remembers_lawfully(step, spec, x):
    first = state = step.first_state(x)
    for _ in range(3):
        x = np.roll(x, 1, 0) if x.ndim > spec.ndim else x
        state = step.next_state(state, x)
        assert (state.shape, state.dtype) == (first.shape, first.dtype)
        step.output_spec(spec).assert_is_in(step.show(state, x))
        assert_close(step.decode(step.show(state, x)), x)

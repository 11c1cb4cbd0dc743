"""Hypothesis strategies for nested spaces and specs.

Gymnasium can sample every space of ``nested_spaces``. It cannot sample all ``exact_boxes``.
"""

import numpy as np
import torch
from gymnasium import spaces
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gym_specs as gs
from tests.helpers import NEW_GYMNASIUM

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["float16", "float32", "float64", "bool", *INTEGERS]

shapes = hnp.array_shapes(min_dims=0, max_dims=2, max_side=3)
event_shapes = hnp.array_shapes(min_dims=1, max_dims=2, max_side=3)
keys = st.sampled_from(["z", "a", "shape", "device", "a.b", "keys", 1])
sizes = st.integers(1, 4)


@st.composite
def bounds(draw, dtypes=DTYPES):
    dtype, shape = np.dtype(draw(st.sampled_from(dtypes))), draw(shapes)
    numbers = hnp.from_dtype(dtype, allow_nan=False, allow_infinity=False)
    numbers |= st.integers(0, 1).map(dtype.type)
    low, high = np.sort(draw(hnp.arrays(dtype, (2, *shape), elements=numbers)), axis=0)
    low, high = np.array(low), np.array(high)
    if dtype.kind == "f":
        low[draw(hnp.arrays(bool, shape))] = -np.inf
        high[draw(hnp.arrays(bool, shape))] = np.inf
    return low, high


exact_boxes = bounds().map(lambda pair: spaces.Box(*pair, dtype=pair[0].dtype))


@st.composite
def boxes(draw, in_graph=False):
    """Boxes that Gymnasium itself can sample."""
    dtype, shape = np.dtype(draw(st.sampled_from(DTYPES))), draw(shapes)
    ends = [(0, 1)]
    if dtype.kind != "b":
        ends.append((3, 100))
    # A Graph rebuilds its Box from the stored bounds, and then overflows at the ends of int64.
    if dtype.kind in "if" and not (in_graph and dtype == np.int64):
        ends += [(-np.inf, np.inf), (-np.inf, 5), (-3, np.inf)]
    return spaces.Box(*draw(st.sampled_from(ends)), shape, dtype)


@st.composite
def discretes(draw):
    dtype = {"dtype": draw(st.sampled_from(["int8", "int32", "int64"]))} if NEW_GYMNASIUM else {}
    return spaces.Discrete(draw(sizes), start=draw(st.integers(-3, 3)), **dtype)


@st.composite
def multi_discretes(draw):
    nvec = draw(hnp.arrays(int, event_shapes, elements=sizes))
    start = draw(hnp.arrays(int, nvec.shape, elements=st.integers(0, 3)))
    return spaces.MultiDiscrete(nvec, draw(st.sampled_from(INTEGERS)), start=start)


texts = st.builds(
    spaces.Text,
    st.integers(2, 3),
    min_length=st.integers(0, 2),
    charset=st.sampled_from(["ba", "é"]),
)
_index_spaces = discretes() | multi_discretes() | (sizes | event_shapes).map(spaces.MultiBinary)
array_spaces = boxes() | _index_spaces


def _containers(inner):
    pairs = st.dictionaries(keys, inner, min_size=1, max_size=3).map(lambda d: list(d.items()))
    return pairs.map(spaces.Dict) | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)


_rows = st.recursive(array_spaces, _containers, max_leaves=2)
if NEW_GYMNASIUM:
    _features = st.recursive(boxes(in_graph=True) | _index_spaces, _containers, max_leaves=2)
else:  # The graphs of Gymnasium 1.0 take only a Box or a Discrete, and sample as if start were 0.
    _features = st.just(spaces.Box(0, 1, (2,))) | sizes.map(spaces.Discrete)
nested_spaces = st.recursive(
    st.one_of(
        array_spaces,
        texts,
        st.builds(spaces.Graph, _features, st.none() | _features),
        st.builds(spaces.Sequence, _rows, stack=st.just(True)),
    ),
    lambda inner: st.one_of(
        _containers(inner),
        inner.map(spaces.Sequence),
        st.lists(inner, min_size=1, max_size=3).map(spaces.OneOf),
    ),
    max_leaves=5,
)


@st.composite
def discrete_specs(draw):
    nvec, batch = draw(st.lists(sizes, min_size=1, max_size=2)), draw(shapes)
    width, start = sum(nvec), draw(st.integers(-2, 2))
    dtype = draw(st.sampled_from([torch.int64, torch.int8, torch.float32]))
    spec = draw(
        st.sampled_from(
            [
                gs.Categorical(width, batch, dtype=dtype, start=start),
                gs.MultiCategorical(nvec, (*batch, len(nvec)), dtype=dtype, start=start),
                gs.OneHot(width, (*batch, width)),
                gs.MultiOneHot(nvec, (*batch, width), dtype=dtype),
            ]
        )
    )
    if draw(st.booleans()):
        mask = draw(hnp.arrays(bool, (*batch, width)))
        mask[..., np.cumsum(nvec) - 1] = True
        spec.update_mask(mask)
    return spec


torch_dtypes = st.sampled_from([getattr(torch, name) for name in [*DTYPES, "bfloat16"]])
leaf_specs = st.one_of(
    bounds().map(lambda pair: gs.Bounded(*pair, dtype=pair[0].dtype)),
    st.builds(gs.Bounded, st.just(0), st.just(1), shapes, dtype=torch_dtypes),
    st.builds(gs.Unbounded, shapes, dtype=torch_dtypes),
    discrete_specs(),
    st.builds(gs.Binary, shape=event_shapes),
    st.builds(
        gs.NonTensor, st.just("example"), shape=shapes, data_type=st.sampled_from([None, str])
    ),
    st.builds(gs.Text, st.just(2), charset=st.just("ab"), shape=shapes),
    st.sampled_from(
        [
            ["a", "bc", "a"],
            [1, "b", None, [2, 3]],
            [torch.zeros(2), torch.ones(2)],
            [gs.Bounded(0, 1), gs.Bounded(5, 10)],
            [gs.Categorical(3), gs.Categorical(3, start=2)],
            [gs.Categorical(2), gs.Binary(2)],
        ]
    ).map(gs.Choice),
)


def _stack(specs):
    return torch.stack([spec for spec in specs if spec.ndim == specs[0].ndim])


_feature_specs = _features.map(gs.from_space)
nested_specs = st.recursive(
    leaf_specs,
    lambda inner: st.one_of(
        st.dictionaries(keys, inner, max_size=3).map(gs.Composite),
        st.lists(inner, max_size=3).map(gs.Tuple),
        st.lists(inner, min_size=1, max_size=3).map(gs.OneOf),
        st.lists(inner, min_size=2, max_size=3).map(_stack),
        inner.map(gs.Sequence),
        st.builds(gs.Graph, _feature_specs, st.none() | _feature_specs),
        _rows.map(lambda space: gs.Sequence(gs.from_space(space), stack=True)),
    ),
    max_leaves=4,
)


def examples(count):
    """For a costly property: so many examples by default, scaled as the profile in use is."""
    growth = settings().max_examples / settings.get_profile("seeded").max_examples
    return settings(max_examples=round(count * growth))

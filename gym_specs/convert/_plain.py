"""Specs as JSON data, and back. Agent files and the spaces of saved models hold this form."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from gym_specs import _config, specs
from gym_specs._host._spaces import (
    Config,
    array_from_config,
    key_from_config,
    space_from_config,
    unknown_kind,
)
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs.convert import _tags
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, OneHotBase, nest


def array_to_config(array: np.ndarray) -> Config:
    """An array as JSON data. JSON has no infinity, so such values are written as strings."""
    values = [v if math.isfinite(v) else str(v) for v in array.ravel().tolist()]
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def spec_to_config(spec: Spec) -> Config:
    """A spec as JSON data, with its tags and the entries of ``meta`` that JSON can hold.

    For a custom space, it stores only whether the values are strings.
    """
    meta = {}
    for key, value in spec.meta.items():
        with contextlib.suppress(TypeError):
            meta.update(_config.plain({key: value}))
    tags = [tag.name for tag in spec.metadata]
    return {**_describe(spec), "tags": tags, "guessed": spec.metadata._guessed, "meta": meta}


def _describe(spec: Spec) -> Config:
    if spec.dtype is not None:
        layout = {"shape": list(spec.shape), "dtype": NUMPY_DTYPES[spec.dtype].name}
        return {**_describe_numbers(spec), **layout}
    if isinstance(spec, specs.Text):
        lengths = {"min_length": spec.min_length, "max_length": spec.max_length}
        return {"type": "text", "charset": "".join(spec.charset), **lengths}
    if isinstance(spec, specs.Composite):
        # Pairs, since JSON would turn the key 1 into "1".
        pairs = [[_key_to_config(key), spec_to_config(member)] for key, member in spec.items()]
        return {"type": "dict", "members": pairs}
    if isinstance(spec, specs.Tuple):
        return {"type": "tuple", "members": [spec_to_config(member) for member in spec]}
    if isinstance(spec, specs.Sequence):
        element = spec_to_config(spec.feature_spec)
        return {"type": "sequence", "element": element, "stack": spec.stack}
    if isinstance(spec, specs.Graph):
        edges = None if spec.edge_spec is None else spec_to_config(spec.edge_spec)
        return {"type": "graph", "nodes": spec_to_config(spec.node_spec), "edges": edges}
    if isinstance(spec, specs.OneOf):
        return {"type": "one_of", "branches": [spec_to_config(branch) for branch in spec.specs]}
    return {"type": "string" if _tags.holds_strings(spec) else "object"}


def _describe_numbers(spec: Spec) -> Config:
    if isinstance(spec, specs.Binary):
        return {"type": "binary"}
    if isinstance(spec, OneHotBase):
        kind = "one_hot" if isinstance(spec, specs.OneHot) else "multi_one_hot"
        return {"type": kind, "sizes": spec._index._sizes.tolist()}
    if isinstance(spec, (specs.Categorical, specs.MultiCategorical)):
        kind = "categorical" if isinstance(spec, specs.Categorical) else "multi_categorical"
        return {"type": kind, "sizes": spec._sizes.tolist(), "start": spec._low.tolist()}
    if isinstance(spec, Numeric) and not isinstance(spec, specs.Unbounded):
        low, high = array_to_config(spec._low), array_to_config(spec._high)
        return {"type": "bounded", "low": low, "high": high}
    return {"type": "unbounded"}


def plain_space(spec: Spec) -> Space:
    """The space that a spec has after a JSON round trip, which is what ``_host`` works on."""
    return space_from_config(spec_to_config(spec))


def spec_from_config(config: Mapping[str, Any]) -> Spec:
    """The spec that :func:`spec_to_config` described."""
    spec = _build_numbers(config) if "dtype" in config else _build(config)
    _tags.set_labels(spec, config)
    return spec


def _build(config: Mapping[str, Any]) -> Spec:
    kind = config["type"]
    if kind == "text":
        return specs.Text(
            config["max_length"], min_length=config["min_length"], charset=config["charset"]
        )
    if kind == "dict":
        pairs = config["members"]
        return nest({key_from_config(key): spec_from_config(member) for key, member in pairs})
    if kind == "tuple":
        return specs.Tuple(map(spec_from_config, config["members"]))
    if kind == "sequence":
        return specs.Sequence(spec_from_config(config["element"]), config["stack"])
    if kind == "graph":
        edges = None if config["edges"] is None else spec_from_config(config["edges"])
        return specs.Graph(spec_from_config(config["nodes"]), edges)
    if kind == "one_of":
        return specs.OneOf(map(spec_from_config, config["branches"]))
    if kind in ("string", "object"):
        return specs.NonTensor("" if kind == "string" else None)
    raise unknown_kind(kind)


def _build_numbers(config: Mapping[str, Any]) -> Spec:
    kind, shape, dtype = config["type"], tuple(config["shape"]), np.dtype(config["dtype"])
    if kind == "binary":
        return specs.Binary(shape=shape, dtype=dtype)
    if kind in ("one_hot", "multi_one_hot"):
        one_hot = specs.OneHot if kind == "one_hot" else specs.MultiOneHot
        return one_hot(config["sizes"], shape, dtype=dtype)
    if kind in ("categorical", "multi_categorical"):
        indices = specs.Categorical if kind == "categorical" else specs.MultiCategorical
        return indices(config["sizes"], shape, dtype=dtype, start=config["start"])
    if kind == "bounded":
        low, high = array_from_config(config["low"]), array_from_config(config["high"])
        return specs.Bounded(low, high, shape, dtype=dtype)
    if kind == "unbounded":
        return specs.Unbounded(shape, dtype=dtype)
    raise unknown_kind(kind)


def _key_to_config(key: Hashable) -> Any:
    if isinstance(key, tuple):
        return [_key_to_config(part) for part in key]
    return key.item() if isinstance(key, np.generic) else key

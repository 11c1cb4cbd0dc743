"""The tags that decide what an agent accepts, carried back to the bare observation."""

from __future__ import annotations

from collections.abc import Mapping

from torch import nn

from gym_specs import _tree
from gym_specs.nn._internal import LeafEncoders
from gym_specs.pipeline import Pipeline
from gym_specs.pipeline.padding import PADDED, leaf_locations
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import Numeric, can_mean, meaning_of, spec_at, varies

# For each of some leaves of what a policy sees, its tag.
Meanings = Mapping[_tree.Path, SpecMetadata | None]


def meanings_in_spec(spec: Spec) -> Meanings:
    return {path: meaning_of(leaf) for path, leaf in _tree.leaves(spec)}


def meanings_in_network(network: nn.Module) -> Meanings:
    """Our encoders may have been given tags that the environment lacks."""
    encoders = (module for module in network.modules() if isinstance(module, LeafEncoders))
    return {leaf.path: leaf.meaning for encoder in encoders for leaf in encoder._inputs}


def tagged_source(pipeline: Pipeline, meanings: Meanings) -> Spec:
    """The source, in which each Box that becomes an ID or a NULLABLE leaf has that tag."""
    wanted = (SpecMetadata.ID, SpecMetadata.NULLABLE)
    tags = {path: tag for path, tag in meanings.items() if tag is not None and tag in wanted}
    if not tags:
        return pipeline.source
    source = pipeline.source.clone()
    for path, origins in pipeline.origins().items():
        if path not in tags or len(origins) != 1:
            continue
        leaf = _tree.get(source, origins[0])
        if varies(leaf):
            inner = tuple(_tree.get(pipeline.target, path).meta.get(PADDED, ()))
            parts = (place.parts for place, _ in leaf_locations(leaf) if place.padded == inner)
            leaf = spec_at(leaf, next(parts, ()))
        if isinstance(leaf, Numeric) and can_mean(leaf, tags[path]):
            leaf.metadata.add(tags[path])
    return source

"""Specs: the shape, dtype and members of a value, and tags for what it means."""

from gym_specs.specs._aliases import (
    BinaryDiscreteTensorSpec,
    BoundedContinuous,
    BoundedDiscrete,
    BoundedTensorSpec,
    CompositeSpec,
    DiscreteTensorSpec,
    LazyStackedCompositeSpec,
    LazyStackedTensorSpec,
    MultiDiscreteTensorSpec,
    MultiOneHotDiscreteTensorSpec,
    NonTensorSpec,
    OneHotDiscreteTensorSpec,
    UnboundedContinuous,
    UnboundedContinuousTensorSpec,
    UnboundedDiscrete,
    UnboundedDiscreteTensorSpec,
)
from gym_specs.specs._base import Spec
from gym_specs.specs._categorical import Binary, Categorical, MultiCategorical
from gym_specs.specs._choice import Choice
from gym_specs.specs._containers import Composite, Tuple
from gym_specs.specs._metadata import SpecMetadata
from gym_specs.specs._numeric import Bounded, Unbounded
from gym_specs.specs._objects import NonTensor, Text
from gym_specs.specs._one_hot import MultiOneHot, OneHot
from gym_specs.specs._stacked import Stacked, StackedComposite
from gym_specs.specs._variable import Graph, OneOf, Sequence

TensorSpec = Spec

__all__ = [
    "Binary",
    "BinaryDiscreteTensorSpec",
    "Bounded",
    "BoundedContinuous",
    "BoundedDiscrete",
    "BoundedTensorSpec",
    "Categorical",
    "Choice",
    "Composite",
    "CompositeSpec",
    "DiscreteTensorSpec",
    "Graph",
    "LazyStackedCompositeSpec",
    "LazyStackedTensorSpec",
    "MultiCategorical",
    "MultiDiscreteTensorSpec",
    "MultiOneHot",
    "MultiOneHotDiscreteTensorSpec",
    "NonTensor",
    "NonTensorSpec",
    "OneHot",
    "OneHotDiscreteTensorSpec",
    "OneOf",
    "Sequence",
    "Spec",
    "SpecMetadata",
    "Stacked",
    "StackedComposite",
    "TensorSpec",
    "Text",
    "Tuple",
    "Unbounded",
    "UnboundedContinuous",
    "UnboundedContinuousTensorSpec",
    "UnboundedDiscrete",
    "UnboundedDiscreteTensorSpec",
]

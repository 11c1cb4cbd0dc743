"""Samplers, and the discretizer that maps between an index and an action."""

from gym_specs.discretize._data_samplers import (
    CodebookSampler,
    KMeansSampler,
    LevelsSampler,
    QuantileSampler,
)
from gym_specs.discretize._discretizer import ActionDiscretizer
from gym_specs.discretize._registry import register_sampler
from gym_specs.discretize._samplers import MuLawSampler, Sampler, SamplingStrategy

__all__ = [
    "ActionDiscretizer",
    "CodebookSampler",
    "KMeansSampler",
    "LevelsSampler",
    "MuLawSampler",
    "QuantileSampler",
    "Sampler",
    "SamplingStrategy",
    "register_sampler",
]

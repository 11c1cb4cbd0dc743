"""Any Gymnasium environment into any Stable-Baselines3 algorithm, and one file out."""

import importlib as _importlib
import typing as _typing

from gym_specs.agent import Agent, load_agent
from gym_specs.registration import register_env

__version__ = "0.4.0"

# Where the names below are looked for, in this order.
_HOMES = (
    *("specs", "convert", "discretize", "preprocessing", "stack", "scalers"),
    *("wrappers", "wrappers._internal", "export"),
)
_SUBMODULES = {"nn", "pipeline", "sb3", *(home.partition(".")[0] for home in _HOMES)}

if _typing.TYPE_CHECKING:
    from gym_specs import nn as nn
    from gym_specs import sb3 as sb3
    from gym_specs import wrappers as wrappers
    from gym_specs.convert import (
        action_spec,
        from_data,
        from_space,
        make_composite_from_td,
        register_converter,
        to_space,
    )
    from gym_specs.discretize import (
        ActionDiscretizer,
        CodebookSampler,
        KMeansSampler,
        LevelsSampler,
        MuLawSampler,
        QuantileSampler,
        Sampler,
        SamplingStrategy,
        register_sampler,
    )
    from gym_specs.export import Conversion, conversion_of, export_agent, register_wrapper
    from gym_specs.preprocessing import (
        Preprocessor,
        compute_output_shape,
        get_action_dim,
        get_flattened_obs_dim,
        get_obs_shape,
        is_image_space,
        is_image_space_channels_first,
        preprocess_obs,
        preprocess_transition,
    )
    from gym_specs.scalers import (
        DictObservationScaler,
        GraphObservationScaler,
        IdentityObservationScaler,
        MinMaxObservationScaler,
        NullableObservationScaler,
        ObservationScaler,
        OneOfObservationScaler,
        PixelObservationScaler,
        QuantileObservationScaler,
        SequenceObservationScaler,
        StandardObservationScaler,
        SymlogObservationScaler,
        TupleObservationScaler,
        load_scaler,
        register_observation_scaler,
        scaler_for,
        scaler_from_config,
        scaler_from_lerobot,
    )
    from gym_specs.specs import (
        Binary,
        BinaryDiscreteTensorSpec,
        Bounded,
        BoundedContinuous,
        BoundedDiscrete,
        BoundedTensorSpec,
        Categorical,
        Choice,
        Composite,
        CompositeSpec,
        DiscreteTensorSpec,
        Graph,
        LazyStackedCompositeSpec,
        LazyStackedTensorSpec,
        MultiCategorical,
        MultiDiscreteTensorSpec,
        MultiOneHot,
        MultiOneHotDiscreteTensorSpec,
        NonTensor,
        NonTensorSpec,
        OneHot,
        OneHotDiscreteTensorSpec,
        OneOf,
        Sequence,
        Spec,
        SpecMetadata,
        Stacked,
        StackedComposite,
        TensorSpec,
        Text,
        Tuple,
        Unbounded,
        UnboundedContinuous,
        UnboundedContinuousTensorSpec,
        UnboundedDiscrete,
        UnboundedDiscreteTensorSpec,
    )
    from gym_specs.stack import observation_spec
    from gym_specs.wrappers import (
        DiscretizeAction,
        EmbedObservation,
        MapObservation,
        ScaleAction,
        ScaleObservation,
        SimplexAction,
        TagObservation,
    )
    from gym_specs.wrappers._internal import adapt
else:

    def __getattr__(name: str) -> object:
        """All else loads on first use, since it needs torch, and an agent does not."""
        if name not in _SUBMODULES and name not in __all__:
            raise AttributeError(f"module 'gym_specs' has no attribute {name!r}")
        try:
            if name in _SUBMODULES:
                return _importlib.import_module(f"gym_specs.{name}")
            homes = (_importlib.import_module(f"gym_specs.{home}") for home in _HOMES)
            globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"gym_specs.{name} needs {error.name}. Install gym-specs with its dependencies.",
                name=error.name,
            ) from error
        return globals()[name]


def __dir__() -> list[str]:
    # Whoever walks these names should not wait for SB3.
    return sorted({*globals(), *__all__, *(_SUBMODULES - {"sb3"})})


__all__ = [
    "ActionDiscretizer",
    "Agent",
    "Binary",
    "BinaryDiscreteTensorSpec",
    "Bounded",
    "BoundedContinuous",
    "BoundedDiscrete",
    "BoundedTensorSpec",
    "Categorical",
    "Choice",
    "CodebookSampler",
    "Composite",
    "CompositeSpec",
    "Conversion",
    "DictObservationScaler",
    "DiscreteTensorSpec",
    "DiscretizeAction",
    "EmbedObservation",
    "Graph",
    "GraphObservationScaler",
    "IdentityObservationScaler",
    "KMeansSampler",
    "LazyStackedCompositeSpec",
    "LazyStackedTensorSpec",
    "LevelsSampler",
    "MapObservation",
    "MinMaxObservationScaler",
    "MuLawSampler",
    "MultiCategorical",
    "MultiDiscreteTensorSpec",
    "MultiOneHot",
    "MultiOneHotDiscreteTensorSpec",
    "NonTensor",
    "NonTensorSpec",
    "NullableObservationScaler",
    "ObservationScaler",
    "OneHot",
    "OneHotDiscreteTensorSpec",
    "OneOf",
    "OneOfObservationScaler",
    "PixelObservationScaler",
    "Preprocessor",
    "QuantileObservationScaler",
    "QuantileSampler",
    "Sampler",
    "SamplingStrategy",
    "ScaleAction",
    "ScaleObservation",
    "Sequence",
    "SequenceObservationScaler",
    "SimplexAction",
    "Spec",
    "SpecMetadata",
    "Stacked",
    "StackedComposite",
    "StandardObservationScaler",
    "SymlogObservationScaler",
    "TagObservation",
    "TensorSpec",
    "Text",
    "Tuple",
    "TupleObservationScaler",
    "Unbounded",
    "UnboundedContinuous",
    "UnboundedContinuousTensorSpec",
    "UnboundedDiscrete",
    "UnboundedDiscreteTensorSpec",
    "action_spec",
    "adapt",
    "compute_output_shape",
    "conversion_of",
    "export_agent",
    "from_data",
    "from_space",
    "get_action_dim",
    "get_flattened_obs_dim",
    "get_obs_shape",
    "is_image_space",
    "is_image_space_channels_first",
    "load_agent",
    "load_scaler",
    "make_composite_from_td",
    "observation_spec",
    "preprocess_obs",
    "preprocess_transition",
    "register_converter",
    "register_env",
    "register_observation_scaler",
    "register_sampler",
    "register_wrapper",
    "scaler_for",
    "scaler_from_config",
    "scaler_from_lerobot",
    "to_space",
]

"""The old names by which users' pickles and saved models know our classes and functions.

An entry stays for good. Where the attributes of a class have changed, its ``__setstate__`` upgrades
them.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
import threading
from functools import partial
from types import ModuleType

# Each "module:name" that a release could pickle and that has moved, and where it is today. All
# names follow "gym_specs.".
MOVED = {
    "convert._from_env:observation_spec": "stack:observation_spec",
    "convert._from_space:observation_spec": "stack:observation_spec",
    "export._masks:Masking": "stack._masks:MaskRoute",
    "export._readers._registered:register_wrapper": "export:register_wrapper",
    "export._steps._arithmetic:Clip": "pipeline._arithmetic:Clip",
    "export._steps._arithmetic:Inverse": "pipeline._arithmetic:Inverse",
    "export._steps._arithmetic:Multiply": "pipeline._arithmetic:Multiply",
    "export._steps._arithmetic:Normalize": "pipeline._arithmetic:Normalize",
    "export._steps._arithmetic:Rescale": "pipeline._arithmetic:Rescale",
    "export._steps._flatten:Concatenate": "pipeline._flatten:Concatenate",
    "export._steps._flatten:OneHots": "pipeline._flatten:OneHots",
    "export._steps._flatten:Renumber": "pipeline._flatten:Renumber",
    "export._steps._frames:StackFrames": "pipeline._memory:StackFrames",
    "export._steps._frames:Unstack": "pipeline._memory:Unstack",
    "export._steps._images:Grey": "pipeline._images:Grey",
    "export._steps._images:Resize": "pipeline._images:Resize",
    "export._steps._masks:AddMask": "pipeline.actions._masks:AddMask",
    "export._steps._masks:ObeyMask": "pipeline.actions._masks:ObeyMask",
    "export._steps._memory:AddClock": "pipeline._memory:AddClock",
    "export._steps._memory:AddLastAction": "pipeline._memory:AddLastAction",
    "export._steps._memory:NoteAction": "pipeline._memory:NoteAction",
    "export._steps._memory:Smooth": "pipeline._memory:Smooth",
    "export._steps._selecting:FlagPadding": "pipeline.actions._selecting:RefusePadding",
    "export._steps._selecting:NoteRows": "pipeline.actions._selecting:NoteRows",
    "export._steps._unseen:AddUnseen": "sb3._games._state:AddUnseen",
    "pipeline._routes:Move": "_compat:Retired",
    "nn._actions._selector:_Scorer": "nn._actions._selector:Scorer",
    "pipeline._text:ByteIds": "_host._text:ByteIds",
    "pipeline._text:CharacterIds": "_host._text:CharacterIds",
    "pipeline.actions._segments:Segments": "_host._segments:Segments",
    "pipeline.actions._translation:MaskTranslation": "pipeline.actions._masks:MaskTranslation",
    "preprocessing._text:ByteIds": "_host._text:ByteIds",
    "preprocessing._text:CharacterIds": "_host._text:CharacterIds",
    "sb3._action_head:ActionHead": "nn._actions._layout:ActionLayout",
    "sb3._adapt:adapt": "sb3:adapt",
    "sb3._distribution:Factors": "nn._actions._distribution:Factors",
    "sb3._distribution:SpecDistribution": "sb3._policies._actor_critic:SpecDistribution",
    "sb3._encoders:_TextEncoder": "nn._networks._leaf_encoders:_TextEncoder",
    "sb3._export._agent:export_agent": "sb3:export_agent",
    "sb3._export._policy:export_policy": "sb3:export_policy",
    "sb3._export:export_policy": "sb3:export_policy",
    "sb3._extractor:Selection": "nn._actions._selector:Selection",
    "sb3._factories:Names": "nn._networks._factories:Names",
    "sb3._factorized_dqn:FactorizedCnnPolicy": "sb3._policies._factorized_dqn:FactorizedCnnPolicy",
    "sb3._factorized_dqn:FactorizedMultiInputPolicy": (
        "sb3._policies._factorized_dqn:FactorizedMultiInputPolicy"
    ),
    "sb3._factorized_dqn:FactorizedPolicy": "sb3._policies._factorized_dqn:FactorizedPolicy",
    "sb3._factorized_dqn:FactorizedQNetwork": "sb3._policies._factorized_dqn:FactorizedQNetwork",
    "sb3._inputs:Input": "nn._inputs._leaf:Input",
    "sb3._padded_encoders:OneOfEncoder": "nn._networks._padded_encoders:OneOfEncoder",
    "sb3._padded_encoders:_Attention": "nn._networks._padded_encoders:_Attention",
    "sb3._padded_encoders:_Round": "nn._networks._padded_encoders:_Round",
    "sb3._padded_inputs:ElementInput": "nn._inputs._padded:ElementInput",
    "sb3._padded_inputs:PaddedInput": "nn._inputs._padded:PaddedInput",
    "sb3._padded_inputs:StructureInput": "nn._inputs._padded:StructureInput",
    "sb3._policy_kwargs:policy_kwargs": "sb3:policy_kwargs",
    "sb3._scaling:UpdateScalerCallback": "sb3:UpdateScalerCallback",
    "sb3._scaling:get_scaler": "sb3:get_scaler",
    "sb3._scaling:scaler_from_vec_normalize": "sb3:scaler_from_vec_normalize",
    "sb3._selector:Selector": "nn._actions._selector:Selector",
    "sb3._selector:_Scorer": "nn._actions._selector:Scorer",
    "sb3._subtrees:Members": "nn._networks._rows:Members",
    "sb3._subtrees:Rows": "nn._networks._rows:Rows",
    "scalers._actions:ActionScaling": "scalers._applying._actions:ActionScaling",
    "scalers._actions:_decode": "scalers._applying._actions:_decode",
    "scalers._datasets:Outline": "scalers._sources._datasets:Fingerprint",
    "scalers._elements:GraphObservationScaler": "scalers:GraphObservationScaler",
    "scalers._elements:OneOfObservationScaler": "scalers:OneOfObservationScaler",
    "scalers._elements:SequenceObservationScaler": "scalers:SequenceObservationScaler",
    "scalers._fitted:FittedScaler": "scalers._kinds._fitted:FittedScaler",
    "scalers._formula:Formula": "scalers._statistics._formula:Formula",
    "scalers._kinds._stateless:_read_settings": "_compat:Retired",
    "scalers._lerobot:LeRobotRangeScaler": "scalers._formats._lerobot:LeRobotRangeScaler",
    "scalers._lerobot:_LeRobotSettings": "scalers._formats._lerobot:_LeRobotSettings",
    "scalers._lerobot:scaler_from_lerobot": "scalers:scaler_from_lerobot",
    "scalers._nested:CompoundScaler": "scalers._kinds._nested:CompoundScaler",
    "scalers._nested:DictObservationScaler": "scalers:DictObservationScaler",
    "scalers._nested:NestedScaler": "scalers._kinds._nested:NestedScaler",
    "scalers._nested:TupleObservationScaler": "scalers:TupleObservationScaler",
    "scalers._ranges:MinMaxObservationScaler": "scalers:MinMaxObservationScaler",
    "scalers._ranges:MinMaxSettings": "scalers._kinds._ranges:MinMaxSettings",
    "scalers._ranges:QuantileObservationScaler": "scalers:QuantileObservationScaler",
    "scalers._ranges:QuantileSettings": "scalers._kinds._ranges:QuantileSettings",
    "scalers._sketch:Sketch": "scalers._statistics._summaries:Sketch",
    "scalers._sources._datasets:Outline": "scalers._sources._datasets:Fingerprint",
    "scalers._standard:StandardObservationScaler": "scalers:StandardObservationScaler",
    "scalers._standard:StandardSettings": "scalers._kinds._standard:StandardSettings",
    "scalers._state:Shares": "scalers._statistics._state:Shares",
    "scalers._state:State": "scalers._statistics._state:State",
    "scalers._stateless:IdentityObservationScaler": "scalers:IdentityObservationScaler",
    "scalers._stateless:PixelObservationScaler": "scalers:PixelObservationScaler",
    "scalers._stateless:_PixelSettings": "scalers._kinds._stateless:_PixelSettings",
    "scalers._stateless:_read_settings": "_compat:Retired",
    "scalers._statistics._owner:ShapeClaim": "scalers._statistics._store:ShapeConstraint",
    "scalers._statistics._owner:Statistics": "scalers._statistics._store:Statistics",
    "scalers._statistics._sketch:Sketch": "scalers._statistics._summaries:Sketch",
    "scalers._statistics:Extremes": "scalers._statistics._summaries:Extremes",
    "scalers._statistics:Moments": "scalers._statistics._summaries:Moments",
    "scalers._statistics:ShapeClaim": "scalers._statistics._store:ShapeConstraint",
    "scalers._statistics:Statistics": "scalers._statistics._store:Statistics",
    "scalers._step:ActionDecoder": "scalers._applying._steps:ActionDecoder",
    "scalers._step:Scale": "scalers._applying._steps:Scale",
    "scalers._step:ScaleActions": "scalers._applying._steps:ScaleActions",
    "scalers._stream:Stream": "scalers._applying._observations:Stream",
    "scalers._stream:_check_leaf": "_compat:Retired",
    "scalers._stream:_move": "_compat:Retired",
    "scalers._subclasses:_AtWork": "_compat:CallGuard",
    "scalers._summaries:Extremes": "scalers._statistics._summaries:Extremes",
    "scalers._summaries:Moments": "scalers._statistics._summaries:Moments",
    "wrappers._batch._conversions:BatchActions": "_compat:Retired",
    "wrappers._batch._conversions:BatchObservations": "_compat:Retired",
    "wrappers._flatten_action:Packing": "_compat:Retired",
    "wrappers._leaves:_arrange": "_compat:Retired",
    "wrappers._leaves:_as_ids": "_compat:Retired",
    "wrappers._leaves:_as_vector": "_compat:Retired",
    "wrappers._leaves:_from_start": "_compat:Retired",
    "wrappers._leaves:_from_zero": "_compat:Retired",
    "wrappers._leaves:_put_back": "_compat:Retired",
    "wrappers._leaves:_refuse_text_goal": "_compat:Retired",
    "wrappers._select_elements:_Choice": "pipeline.actions._selecting:Choice",
}


class Retired:
    """Stands for a class or a function that is gone, where nothing uses what a pickle holds."""

    def __init__(self, *fields: object) -> None:
        pass


class CallGuard(threading.local):
    """What the methods of a scaler's subclass hold, if cloudpickle saved that class in 0.3.0."""

    scaler: object = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CallGuard, ()


def restore_old_names(package: str) -> None:
    """Make the old names inside a package importable. Its ``__init__`` calls this last."""
    for module in {old.partition(":")[0] for old in MOVED}:
        if f"gym_specs.{module}.".startswith(f"{package}."):
            # On demand, since the new place may be a package that imports this one.
            vars(_module(f"gym_specs.{module}"))["__getattr__"] = partial(_successor, module)


def _successor(module: str, name: str) -> object:
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module 'gym_specs.{module}' has no attribute {name!r}")
    return pkgutil.resolve_name(f"gym_specs.{MOVED[f'{module}:{name}']}")


def _module(name: str) -> ModuleType:
    """The module of an old name, which is new and empty unless the name is still in use."""
    if name in sys.modules:
        return sys.modules[name]
    _module(name.rpartition(".")[0])  # pickle imports the parents too.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return sys.modules.setdefault(name, ModuleType(name))

"""Any environment into stock Stable-Baselines3, and one file out."""

from gym_specs import _compat
from gym_specs._playing import Evaluation
from gym_specs.nn import GraphEncoder, SequenceEncoder
from gym_specs.sb3._batches._adapt import adapt
from gym_specs.sb3._export_agent import export_agent
from gym_specs.sb3._export_policy import export_policy
from gym_specs.sb3._games._adapt import adapt_agents
from gym_specs.sb3._games._self_play import SelfPlayCallback
from gym_specs.sb3._make._evaluate import evaluate, evaluation_env
from gym_specs.sb3._make._load import load
from gym_specs.sb3._make._make import make
from gym_specs.sb3._policies._extractor import SpecFeaturesExtractor
from gym_specs.sb3._policies._factorized_dqn import FactorizedDQN
from gym_specs.sb3._policies._policy_kwargs import policy_kwargs
from gym_specs.sb3._policies._scaler import (
    UpdateScalerCallback,
    get_scaler,
    scaler_from_vec_normalize,
)
from gym_specs.sb3._policies._spec_policy import SpecPolicy
from gym_specs.sb3._replay._buffer import SpecReplayBuffer
from gym_specs.sb3._replay._fill import fill_buffer

__all__ = [
    "Evaluation",
    "FactorizedDQN",
    "GraphEncoder",
    "SelfPlayCallback",
    "SequenceEncoder",
    "SpecFeaturesExtractor",
    "SpecPolicy",
    "SpecReplayBuffer",
    "UpdateScalerCallback",
    "adapt",
    "adapt_agents",
    "evaluate",
    "evaluation_env",
    "export_agent",
    "export_policy",
    "fill_buffer",
    "get_scaler",
    "load",
    "make",
    "policy_kwargs",
    "scaler_from_vec_normalize",
]

_compat.restore_old_names(__name__)


def __getattr__(name: str) -> type:
    """The recurrent policy is loaded on first use, since it needs sb3-contrib."""
    if name != "RecurrentSpecPolicy":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from gym_specs.sb3._policies._recurrent import RecurrentSpecPolicy
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs sb3-contrib. Run 'pip install sb3-contrib'.") from error
    return RecurrentSpecPolicy

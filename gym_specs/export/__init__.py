"""A stack of wrappers as steps: to convert recorded data, or to write one file with a policy."""

from gym_specs import _compat
from gym_specs.export._agent import export_agent
from gym_specs.export._conversion import Conversion, conversion_of
from gym_specs.export._registered import register_wrapper

__all__ = ["Conversion", "conversion_of", "export_agent", "register_wrapper"]

_compat.restore_old_names(__name__)

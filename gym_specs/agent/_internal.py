"""What this package offers to the others, beside its public names."""

from gym_specs.agent._checks import batch_reader
from gym_specs.agent._manifest import EPISODE_START, MASK, Manifest, Mask, Side
from gym_specs.agent._runtimes import (
    MANIFEST,
    OnnxRuntime,
    Runtime,
    TorchRuntime,
    require_extra,
    suffix_of,
)

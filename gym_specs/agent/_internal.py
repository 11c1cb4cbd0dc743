"""What this package offers to the others, beside its public names."""

from gym_specs.agent._manifest import EPISODE_START, FORMAT, MASK, VERSION, Manifest, Port, Side
from gym_specs.agent._observations import ObservationReader
from gym_specs.agent._runtimes import (
    MANIFEST,
    OnnxRuntime,
    Runtime,
    TorchRuntime,
    manifest_of,
    require_extra,
    suffix_of,
)

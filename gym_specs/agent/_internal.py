"""What this package offers to the others, beside its public names."""

from gym_specs.agent._checksum import BLANK, CHECKSUM, with_checksum
from gym_specs.agent._manifest import (
    CHOOSES_PADDING,
    EPISODE_START,
    FORMAT,
    MASK,
    NOISE,
    VERSION,
    Manifest,
    Port,
    Side,
)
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

"""What this package offers to the others, beside its public names."""

from gym_specs.agent._inputs import ObservationReader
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
    no_action,
)
from gym_specs.agent._runtimes import (
    BLANK,
    CHECKSUM,
    MANIFEST,
    OnnxRuntime,
    Runtime,
    TorchRuntime,
    manifest_of,
    require_extra,
    suffix_of,
    with_checksum,
)

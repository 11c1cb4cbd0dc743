"""What each wrapper that an agent reproduces does, read from the wrapper object."""

from gym_specs.export._readers._gymnasium import GYMNASIUM_READERS
from gym_specs.export._readers._own import OWN_READERS
from gym_specs.export._readers._reading import Reader
from gym_specs.export._readers._sb3 import SB3_READERS

READERS: dict[type, Reader] = OWN_READERS | GYMNASIUM_READERS | SB3_READERS

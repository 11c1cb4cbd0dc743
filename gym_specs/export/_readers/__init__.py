"""What each wrapper that an agent reproduces does, read from the wrapper object."""

from gym_specs.convert._internal import class_name
from gym_specs.export._readers._gymnasium import GYMNASIUM_READERS
from gym_specs.export._readers._own import OWN_READERS
from gym_specs.export._readers._reading import Reader
from gym_specs.export._readers._sb3 import SB3_READERS
from gym_specs.export._readers._vector import VECTOR_READERS

# Those that can stand around one environment.
SINGLE_READERS: dict[type, Reader] = OWN_READERS | GYMNASIUM_READERS


def reader_of(kind: type) -> Reader | None:
    """The reader of exactly this class, if there is one."""
    return SINGLE_READERS.get(kind) or VECTOR_READERS.get(kind) or SB3_READERS.get(class_name(kind))

"""What each wrapper that an agent reproduces does, read from the wrapper object."""

from gym_specs.convert._internal import class_name
from gym_specs.export._readers._gymnasium import GYMNASIUM_READERS
from gym_specs.export._readers._images import IMAGE_READERS
from gym_specs.export._readers._others import OTHER_READERS
from gym_specs.export._readers._own import OWN_READERS
from gym_specs.export._readers._reading import Reader
from gym_specs.export._readers._registered import REGISTERED_READERS
from gym_specs.export._readers._sb3 import SB3_READERS
from gym_specs.export._readers._vector import VECTOR_READERS

_BY_CLASS: dict[type, Reader] = OWN_READERS | GYMNASIUM_READERS | VECTOR_READERS
READERS_BY_NAME: dict[str, Reader] = SB3_READERS | IMAGE_READERS | OTHER_READERS


def reader_of(kind: type) -> Reader | None:
    """The reader of exactly this class, if there is one."""
    by_class = REGISTERED_READERS.get(kind) or _BY_CLASS.get(kind)
    return by_class or READERS_BY_NAME.get(class_name(kind))

"""What this package offers to the others, beside its public names."""

from gym_specs.preprocessing._meanings import doubled, sines_and_cosines, with_missing_flags
from gym_specs.preprocessing._shapes import probe

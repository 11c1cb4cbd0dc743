"""What this package offers to the others, beside its public names."""

from gym_specs.preprocessing._shapes import probe

"""What this package offers to the others, beside its public names."""

from gym_specs.sb3._action_findings import describe_action
from gym_specs.sb3._findings import findings

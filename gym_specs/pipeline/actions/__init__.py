"""The steps that make one flat action of any nesting, and the masks that go with it.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs.pipeline.actions._branches import BRANCH, OpenBranches, opened
from gym_specs.pipeline.actions._masks import BARE_KEY, MASK_KEY, MaskLayout
from gym_specs.pipeline.actions._packing import (
    Levels,
    Pack,
    PackChoices,
    PackNumbers,
    PackRounded,
    PackScores,
    is_continuous,
    sizes_of,
)
from gym_specs.pipeline.actions._selecting import (
    FORKS,
    SELECTED_BY,
    Fork,
    choosable,
    forks_in,
    present_slots,
)
from gym_specs.pipeline.actions._translation import MaskTranslation

"""The steps that make one flat action of any nesting, and the masks that go with it.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs.pipeline.actions._branches import OpenBranches, opened
from gym_specs.pipeline.actions._masks import (
    BARE_KEY,
    AddMask,
    MaskLayout,
    MaskTranslation,
    ObeyMask,
)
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
    ENTRIES,
    FORKS,
    LENGTH,
    OPTIONS,
    ROW_NOTES,
    SELECTED_BY,
    Choice,
    NoteRows,
    RefusePadding,
    choices_of,
    forks_in,
    forks_of,
)
from gym_specs.pipeline.actions._sequences import CountByRows, OpenSequence
from gym_specs.pipeline.actions._simplex import Simplex
from gym_specs.pipeline.actions._structured import AddLegalActions, KeepToStructure

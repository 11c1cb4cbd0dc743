"""The way between an environment and a network, as steps of plain data.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs.pipeline._arithmetic import AsNumbers, Clip, Inverse, Normalize, Rescale
from gym_specs.pipeline._axes import CHANNELS_TO_FRONT, AddAxis, Reshape
from gym_specs.pipeline._branches import BRANCH, OpenBranches, opened
from gym_specs.pipeline._flatten import Concatenate, OneHots, Renumber
from gym_specs.pipeline._frames import StackFrames, Unstack
from gym_specs.pipeline._legacy import route_of_notes, take_routes, with_route, without_route
from gym_specs.pipeline._mask_steps import AddMask, ObeyMask
from gym_specs.pipeline._masks import (
    BARE_KEY,
    MASK_KEY,
    MaskLayout,
    MaskTranslation,
    best_allowed_scores,
    is_flat_mask,
)
from gym_specs.pipeline._nesting import Chain, Leafwise, Regroup, at_paths, layout_of, unchained
from gym_specs.pipeline._own_form import OwnForm, assemble, axes_undone
from gym_specs.pipeline._packing import (
    Levels,
    Pack,
    PackChoices,
    PackNumbers,
    PackRounded,
    PackScores,
    is_continuous,
    sizes_of,
)
from gym_specs.pipeline._padded import (
    GRAPH,
    LINKS,
    MASKS,
    ONE_OF,
    SEQUENCE,
    Gate,
    gates_by_path,
    is_tensor_form,
    leaf_places,
    padded_kind,
    path_of_part,
    places,
    present,
    spread,
)
from gym_specs.pipeline._padded_values import (
    SELECTED_BY,
    PaddedValue,
    gathered,
    padded_values,
    unpadded,
)
from gym_specs.pipeline._padding import PADDED, Pad, padding_pipeline
from gym_specs.pipeline._pipeline import Pipeline
from gym_specs.pipeline._routes import (
    Place,
    Route,
    dropped_paths,
    first_place,
    recorded_routes,
    recorded_target,
)
from gym_specs.pipeline._rules import (
    GRIDS,
    IMAGES,
    INDICES,
    SCALARS,
    STRINGS,
    Rule,
    has_awkward_indices,
    is_flat,
    rule_for,
)
from gym_specs.pipeline._sampling import sample_within
from gym_specs.pipeline._segments import NUMBER, Segments
from gym_specs.pipeline._sizes import (
    SizesSeen,
    example_argument,
    levels,
    path_text,
    plain_max_length,
    resolve_sizes,
    varies,
)
from gym_specs.pipeline._step import Origins, Step
from gym_specs.pipeline._text import ByteIds, CharacterIds, TextIds
from gym_specs.pipeline._values import Cast, Label

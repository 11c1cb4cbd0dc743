"""The steps that give a Sequence, a Graph or a OneOf a fixed shape.

It is internal. These are the names that it offers to the other packages.
"""

from gym_specs.pipeline.padding._form import (
    GRAPH,
    LINKS,
    MASKS,
    ONE_OF,
    SEQUENCE,
    Gate,
    all_places,
    gates_by_path,
    is_tensor_form,
    leaf_locations,
    padded_kind,
    path_of_part,
    present,
)
from gym_specs.pipeline.padding._pad import (
    PADDED,
    Pad,
    PaddedValue,
    padded_values,
    padding_pipeline,
    unpadded,
    unpadded_routes,
    unpadded_spec,
)
from gym_specs.pipeline.padding._sizes import (
    MaxLength,
    example_argument,
    levels,
    plain_max_length,
    resolve_sizes,
)

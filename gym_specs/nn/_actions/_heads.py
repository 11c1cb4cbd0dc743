"""From latent features to the distribution of a whole action."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from gym_specs._host._legal import Legal
from gym_specs._tree import Value
from gym_specs.nn._actions._distribution import Factors
from gym_specs.nn._actions._layout import ActionLayout
from gym_specs.nn._actions._parts import Branched, Independent, InTurn, Part, Product, of_row
from gym_specs.nn._actions._selector import Selection, Selector
from gym_specs.nn._actions._stages import Inputs, Plan, selections_within, stages_for
from gym_specs.nn._networks._rows import Encoded


class Heads(nn.Module):
    """All that ``ActionHead`` and SB3's policies have in common, down to their ``state_dict``.

    A subclass has the layer for the segments that no structure names, and their ``log_std``.
    """

    ordinal: bool
    log_std: Any
    selector: Selector | None
    # There only for an action with a structure.
    stages: nn.ModuleList

    @staticmethod
    def _plain_columns(layout: ActionLayout, selections: list[Selection]) -> int:
        """The number of outputs of the subclass's layer."""
        free = layout.free
        return Selector.other_columns(free.segments, selections_within(free, selections))

    def _add_heads(
        self, layout: ActionLayout, selections: list[Selection], width: int, log_std: float = 0.0
    ) -> None:
        layout.check_selections(selections)
        free = selections_within(layout.free, selections)
        self.selector = Selector(layout.free.segments, free, width) if free else None
        if layout.structure is not None:
            self.stages = stages_for(
                Plan(layout.structure, selections, width, log_std, self.ordinal)
            )

    def _factors(
        self,
        layout: ActionLayout,
        layer: nn.Module,
        latent: Tensor,
        observation: Value,
        encoded: list[Encoded],
    ) -> Factors:
        flags, structure = layout.allowed(observation), layout.structure
        if structure is None:
            allowed = flags if self.selector is None else self.selector.restrict(observation, flags)
            return Factors(self._free(layout, layer, latent, encoded, allowed), layout.form, latent)
        present = {rows.key: observation[rows.key] > 0 for rows in structure.rows if rows.key}
        legal = Legal(structure, flags, present, latent)
        inputs = Inputs(latent, encoded, legal, legal.options())
        parts: list[Part] = [stage(inputs) for stage in self.stages]
        if layout.free.members:
            may_forbid = layout.free.segments.choices and (flags is not None or present)
            allowed = layout.free.slots.of(inputs.options.slots) if may_forbid else None
            parts.insert(0, self._free(layout, layer, latent, encoded, allowed))
        independent = [part for part in parts if isinstance(part, Independent)]
        whole = Product(independent) if len(independent) == len(parts) else InTurn(parts)
        return Factors(whole, layout.form, latent)

    def _free(
        self,
        layout: ActionLayout,
        layer: nn.Module,
        latent: Tensor,
        encoded: list[Encoded],
        allowed: Tensor | None,
    ) -> Independent:
        outputs = layer(latent)
        if self.selector is not None:
            outputs = self.selector(encoded, self.ordinal)(outputs, latent)
        # Copied, so that an optimizer's step changes no distribution that exists.
        log_std = self.log_std.clone() if layout.free.segments.numbers else None
        part = of_row(layout.free, outputs, log_std, allowed, self.ordinal)
        return part if layout.branches is None else Branched(part, layout.branches)

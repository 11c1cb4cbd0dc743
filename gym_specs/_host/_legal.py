"""Which actions of a structure are legal, under a batch of masks and of padded observations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from reprlib import repr as brief
from typing import NamedTuple

import numpy as np

from gym_specs._arrays import Array, ArrayT, as_array, is_tensor, library
from gym_specs._host._forks import present_slots, without_dead_ends
from gym_specs._host._segments import NUMBER
from gym_specs._host._structure import Entries, Rows, Structure


def take_along(table: ArrayT, positions: ArrayT) -> ArrayT:
    """For each row of a table, the entries at that row's positions."""
    if is_tensor(table):
        return table.gather(-1, positions)
    return table[np.arange(len(table))[:, None], positions]


class Options(NamedTuple):
    """What each choice may take, so that every later one has an option left."""

    slots: Array
    # For each dependent choice that its parents restrict: ``(B, their combinations, options)``.
    tables: dict[int, Array]


class Legal:
    """The legal actions of each row of a batch.

    It takes arrays or tensors with one leading axis. All but :meth:`why_not` and :meth:`sample`
    can be traced.

    :param flags: the flat masks, or None to allow everything.
    :param present: which rows exist, by the key of their mask. Without that key, all do.
    :param like: any value of the batch.
    """

    def __init__(
        self, structure: Structure, flags: Array | None, present: Mapping[str, Array], like: Array
    ) -> None:
        self._structure, self._xp = structure, library(like)
        self._true = self._xp.ones((like.shape[0], 1), dtype=bool, device=like.device)
        self._flags = self._all(structure.width) if flags is None else flags
        self._present = [
            present[rows.key] if rows.key in present else self._all(rows.length)  # type: ignore[index]
            for rows in structure.rows
        ]
        self._slots = self._flags[:, : structure.segments.slots]
        selected = {
            segment: exists
            for rows, exists in zip(structure.rows, self._present, strict=True)
            for segment in (rows.selected_by if rows.key in present else ())
        }
        if selected:
            self._slots = self._slots & present_slots(structure.segments, selected)

    def _all(self, width: int) -> Array:
        return self._xp.broadcast_to(self._true, (self._true.shape[0], width))

    def count(self, rows: Rows) -> Array:
        """How many of these elements each row has."""
        return self._present[self._structure.rows.index(rows)].sum(-1)

    def counted(self, entries: Entries) -> Array:
        """For each segment of a leaf: whether its element exists, and its mask allows anything."""
        structure, exists = self._structure, self._present[entries.rows]
        segments = structure.leaves[entries.leaf].segments
        sizes = structure.sizes[segments[0] : segments[0] + len(segments) // exists.shape[1]]
        rows = self._slots[:, structure.segments.slots_in(segments)].reshape(
            *exists.shape, sum(sizes)
        )
        columns, start = [], 0
        for size in sizes:
            has_option = rows[..., start : start + size].any(-1) if size != NUMBER else exists
            columns.append(exists & has_option)
            start += size
        return self._xp.stack(columns, -1).reshape(exists.shape[0], len(segments))

    def counted_segments(self) -> Array:
        """:meth:`counted` for the whole action. A segment without ``each=`` always counts."""
        leaves = self._structure.leaves
        own = {entries.leaf: self.counted(entries) for entries in self._structure.entries}
        pieces = [
            own[n] if n in own else self._all(len(leaf.segments)) for n, leaf in enumerate(leaves)
        ]
        return self._xp.concatenate([piece for piece in pieces if piece.shape[1]], -1)

    def options(self) -> Options:
        """Forbid each option that has no legal continuation, from the last choice backwards."""
        structure, size = self._structure, self._true.shape[0]
        segments = structure.segments
        forks = sorted((f for f in structure.forks if structure.sizes[f.segment]), reverse=True)
        slots = without_dead_ends(segments, self._slots, forks)
        tables = {
            segment: self._flags[:, table.flags].reshape(size, *table.shape)
            for segment, table in structure.tables.items()
        }
        roots: dict[int, Array] = {}
        for segment in reversed([n for n in structure.chained if tables]):
            *parents, _ = structure.axes[segment]
            own = slots[:, segments.slots_of(segment)]
            own = own.reshape(size, *[1] * len(parents), structure.sizes[segment])
            tables[segment] = tables[segment] & own
            # The last parent has all the others as its own, so its table can take this in.
            last, can_go_on = parents[-1], tables[segment].any(-1)
            axes = structure.axes.get(last, (last,))
            shape = [structure.sizes[n] if n in parents else 1 for n in axes]
            known, can_go_on = tables if len(axes) > 1 else roots, can_go_on.reshape(size, *shape)
            known[last] = known[last] & can_go_on if last in known else can_go_on
        for segment, can_go_on in roots.items():
            place = segments.slots_of(segment)
            pieces = slots[:, : place.start], slots[:, place] & can_go_on, slots[:, place.stop :]
            slots = self._xp.concatenate([piece for piece in pieces if piece.shape[1]], -1)
        by_parents = {
            segment: table.reshape(size, math.prod(table.shape[1:-1]), table.shape[-1])
            for segment, table in tables.items()
        }
        return Options(slots, by_parents)

    def exist(self) -> Array:
        """For each row, whether any action is legal."""
        return self._xp.concatenate([ok for _, ok in self._have_options()], -1).all(-1)

    def _have_options(self) -> list[tuple[int, Array]]:
        """For each choice that no OneOf and no ``each=`` can spare, whether it has enough."""
        structure, slots = self._structure, self.options().slots
        spared = structure.entry_segments | {fork.segment for fork in structure.forks}
        found = [(0, self._true)]
        for segment, size in enumerate(structure.sizes):
            if size != NUMBER and segment not in spared and segment not in structure.distinct[1:]:
                needed = len(structure.distinct) if segment in structure.distinct else 1
                count = slots[:, structure.segments.slots_of(segment)].sum(-1)
                found.append((segment, count[:, None] >= needed))
        return found

    def allows(self, indices: Array) -> Array:
        """For each row, whether its indices are legal."""
        checks = [self._obeys(indices), ~self._repeats(indices), *self._have_mask_rows().values()]
        return self._xp.concatenate(checks, -1).all(-1)

    def allows_each(self, actions: Array) -> Array:
        """For the indices of some actions without ``each=``: which are legal in each row."""
        is_allowed = self._usable_flags()[:, self._structure.flags_for(actions)]
        if (spared := self._untaken(actions)) is not None:
            is_allowed = is_allowed | spared
        return is_allowed.all(-1) & ~self._repeats(actions).any(-1)

    def _usable_flags(self) -> Array:
        if not self._structure.tables:
            return self._slots
        return self._xp.concatenate([self._slots, self._flags[:, self._slots.shape[1] :]], -1)

    def _obeys(self, indices: Array) -> Array:
        """For each choice and then each table, whether an action is allowed there."""
        structure = self._structure
        if not structure.segments.choices:
            return self._true
        is_allowed = take_along(self._usable_flags(), structure.flags_for(indices))
        if (spared := self._untaken(indices)) is not None:
            is_allowed = is_allowed | spared
        if structure.entries:
            counted = self.counted_segments()[:, structure.choice_segments.like(indices).positions]
            is_allowed = is_allowed | self._with_tables(~counted)
        return is_allowed

    def _untaken(self, indices: Array) -> Array | None:
        if (branches := self._structure.branches) is None:
            return None
        return self._with_tables(~branches.are_taken(indices)[:, : indices.shape[1]])

    def _with_tables(self, spared: Array) -> Array:
        """Flags of the choices, and a false one for each table."""
        never = self._xp.zeros_like(spared[:, :1])
        return self._xp.concatenate([spared, *[never] * len(self._structure.tables)], -1)

    def _repeats(self, indices: Array) -> Array:
        """For each of the distinct choices, whether another one has its index."""
        structure = self._structure
        if not structure.distinct:
            return self._xp.zeros((indices.shape[0], 1), dtype=bool, device=indices.device)
        picks = indices[:, structure.distinct_choices.like(indices).positions]
        return (picks[:, :, None] == picks[:, None, :]).sum(-1) > 1

    def _have_mask_rows(self) -> dict[Entries, Array]:
        places = self._structure.given_rows.items()
        return {one: self._flags[:, place] | ~self._present[one.rows] for one, place in places}

    def why_none(self, row: int) -> str | None:
        """Why a row has no legal action, or None if it has one."""
        structure = self._structure
        lacking = next((n for n, ok in self._have_options() if not ok[row, 0]), None)
        if lacking is None:
            return None
        advice = "Allow more, or end the episode."
        options = as_array(self._slots[row, structure.segments.slots_of(lacking)])
        if lacking in structure.distinct:
            names = [structure.name_of(n) for n in structure.distinct]
            return (
                f"distinct= needs {len(names)} options for {brief(names)}, and the mask and the "
                f"elements leave {options.sum()}. {advice}"
            )
        what = "no option with an allowed continuation" if options.any() else "no option"
        return f"The mask and the elements leave {structure.name_of(lacking)!r} {what}. {advice}"

    def why_not(self, row: int, indices: Array) -> str:
        """Why the indices of a row are not legal."""
        structure, own = self._structure, as_array(indices[row]).tolist()
        for entries, has_row in self._have_mask_rows().items():
            if not has_row[row].all():
                rows, given = structure.rows[entries.rows], structure.given_rows[entries]
                return (
                    f"The mask of {structure.leaves[entries.leaf].name!r} has "
                    f"{int(self._flags[row, given].sum())} rows, and {rows.name!r} has "
                    f"{int(self.count(rows)[row])} elements. Give it a row for each."
                )
        if reason := self.why_none(row):
            return reason
        advice = "Only sb3.SpecPolicy, its recurrent form and nn.ActionHead obey a structure."
        choices = np.flatnonzero(structure.sizes).tolist()
        chosen = dict(zip(choices, own, strict=True))
        if self._repeats(indices)[row].any():
            repeated = {structure.name_of(n): chosen[n] for n in structure.distinct}
            return f"The distinct choices {brief(repeated)} repeat an option. {advice}"
        involved = [*((n,) for n in choices), *(one.axes for one in structure.tables.values())]
        failed = involved[int(as_array(self._obeys(indices)[row]).argmin())]
        named = {structure.name_of(n): chosen[n] for n in failed}
        return f"The choice {named} is forbidden by the mask, or is padding. {advice}"

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """For arrays: the indices of a random legal action in each row that has one."""
        structure, (slots, tables) = self._structure, self.options()
        segments, rows = structure.segments, np.arange(len(slots))
        scores = rng.random(slots.shape)
        indices = segments.best(scores, slots)
        for segment in (n for n in structure.chained if n in tables):
            combination = np.zeros(len(rows), int)
            for parent in structure.axes[segment][:-1]:
                combination *= structure.sizes[parent]
                combination += indices[:, segments.choice_of(parent)]
            own = scores[:, segments.slots_of(segment)] + tables[segment][rows, combination]
            indices[:, segments.choice_of(segment)] = own.argmax(-1)
        if structure.distinct:
            place = segments.slots_of(structure.distinct[0])
            best_first = np.argsort(-(scores[:, place] + slots[:, place]), -1)
            columns = structure.distinct_choices.numpy.positions
            indices[:, columns] = best_first[:, : len(columns)]
        return indices * self.counted_segments()[:, np.flatnonzero(structure.sizes)]

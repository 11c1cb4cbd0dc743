"""The way between an environment and a network, as one object."""

from __future__ import annotations

from collections.abc import Iterable

from gym_specs._host._spaces import Config
from gym_specs._tree import Value
from gym_specs.convert._internal import spec_to_config
from gym_specs.pipeline._nesting import Chain, unchained
from gym_specs.pipeline._step import Origins, Step
from gym_specs.specs import Spec


class Pipeline:
    """Steps that take the members of ``source`` to members of ``target``, and back.

    ``source`` is on the environment's side, for actions too. Observations are encoded and actions
    are decoded, so an agent is ``actions.decode(policy(observations.encode(x)))``.
    """

    def __init__(self, source: Spec, steps: Iterable[Step] = ()) -> None:
        self._chain = Chain(tuple(unchained(Chain(tuple(steps)))))
        self.source = source
        self.target = self._chain.output_spec(source)

    @property
    def steps(self) -> tuple[Step, ...]:
        """In the order of :meth:`encode`. None of them is a chain."""
        return self._chain.steps

    def encode(self, x: Value) -> Value:
        """From ``source`` to ``target``, for arrays or tensors with any leading axes."""
        return self._chain.encode(x)

    def decode(self, y: Value) -> Value:
        """From ``target`` back to ``source``."""
        return self._chain.decode(y)

    def origins(self) -> Origins:
        """Which leaves of ``source`` each leaf of ``target`` is made from."""
        return self._chain.origins(self.source)

    def to_config(self) -> Config:
        """JSON data, as the record of a space holds it."""
        steps = [step.to_config() for step in self.steps]
        return {"source": spec_to_config(self.source), "steps": steps}

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(type(step).__name__ for step in self.steps)})"

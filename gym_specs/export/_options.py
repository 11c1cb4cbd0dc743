"""The options of one export."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from gym_specs import _config
from gym_specs.agent._internal import require_extra, suffix_of


class Options(NamedTuple):
    """Where an agent goes, and in which form."""

    file: Path
    is_portable: bool
    is_stochastic: bool

    @staticmethod
    def checked(path: str | os.PathLike[str], portable: bool, stochastic: bool) -> Options:
        """The options, if such a file can be written here."""
        flags = _config.flag("portable", portable), _config.flag("stochastic", stochastic)
        options = Options(Path(path).expanduser(), *flags)
        if options.is_onnx:
            require_extra("onnx", "onnxscript", "onnxruntime")
        elif portable:
            raise ValueError(
                f"portable=True writes an .onnx, got {options.file.name!r}. Rename it."
            )
        return options

    @property
    def is_onnx(self) -> bool:
        return suffix_of(self.file) == ".onnx"

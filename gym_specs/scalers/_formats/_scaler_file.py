"""The scaler file: strict JSON around a scaler's configuration."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from gym_specs._files import refuse_newer, write_atomically
from gym_specs._tree import Value

FORMAT = "gym-specs-scaler"
VERSION = 1
_SHOWN_CHARACTERS = 60


def write(path: str | os.PathLike[str], config: Mapping[str, Any]) -> None:
    """Write a scaler file. A failure leaves the old one."""
    text = json.dumps({"format": FORMAT, "version": VERSION, "scaler": config}, allow_nan=False)
    write_atomically(Path(path), f"{text}\n".encode())


def read_json(path: str | os.PathLike[str]) -> Any:
    """The contents of a JSON file, or an error that shows the place at fault."""
    return parse_json(Path(path).expanduser().read_bytes())


def parse_json(text: str | bytes) -> Any:
    """As :func:`read_json`, for the text."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1].rstrip("\r")
        start = max(error.colno - 1 - _SHOWN_CHARACTERS // 2, 0)
        shown = line[start : start + _SHOWN_CHARACTERS]
        raise ValueError(
            f"It is truncated or is not JSON: {error}, in {shown!r}. "
            "Keep only the JSON, without comments or fences."
        ) from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"The byte {error.object[error.start]:#04x} at position {error.start} is not "
            f"{error.encoding.upper()}. Save the file as UTF-8."
        ) from error
    except RecursionError as error:
        raise ValueError(f"It is not JSON of a depth that can be read: {error}.") from error


def read(path: str | os.PathLike[str]) -> Value:
    """The configuration in a scaler file."""
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(
            f'It lacks "format": "{FORMAT}". For a bare configuration, or an entry of '
            "d3rlpy's params.json, use scaler_from_config()."
        )
    version = content.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f'Its "version" must be an integer from 1 up, got {brief(version)}.')
    refuse_newer(version, VERSION)
    if content.keys() != {"format", "version", "scaler"}:
        raise ValueError(f"Its keys must be format, version and scaler, got {list(content)}.")
    return content["scaler"]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    if repeated:
        raise ValueError(f"The key {repeated[0]!r} stands twice in one object. Keep one.")
    return dict(pairs)

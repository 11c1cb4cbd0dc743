"""The entry that ``make``'s models add to SB3's zip. It is a stored format."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from gym_specs._files import refuse_newer
from gym_specs._host._spaces import array_from_config
from gym_specs.convert._internal import array_to_config
from gym_specs.pretrained._internal import Pretrained, from_saved
from gym_specs.sb3._make._recipe import Recipe
from gym_specs.specs import SpecMetadata
from gym_specs.stack import Record
from gym_specs.wrappers._internal import known_name

ENTRY, FORMAT, VERSION = "gym_specs.json", "gym-specs model", 1
# SB3 would load any entry that ends in .pth into the model.
SNAPSHOTS = "gym_specs_snapshots.pt"
# In front of the digest of each pretrained model that cannot be fetched again.
PRETRAINED = "gym_specs_pretrained/"

File = str | os.PathLike[str] | io.BufferedIOBase
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Description:
    """What a model knows of its set-up, beside what SB3 saves.

    :ivar algorithm: its class, as ``"module:name"``, or the name of one of the known ones.
    :ivar env_id: None unless ``make`` took an id, whose arguments are plain data.
    :ivar arguments: the keywords that ``make`` was given. A file holds the plain ones.
    :ivar self_play: the arguments of ``SelfPlayCallback``, or None.
    :ivar unsaved: the arguments that a file could not hold, and that ``load`` must be given.
    """

    algorithm: str
    env_id: str | None
    recipe: Recipe
    record: Record
    arguments: Mapping[str, Any]
    self_play: Mapping[str, Any] | None = None
    unsaved: tuple[str, ...] = ()

    def was_given(self, name: str, value: object) -> bool:
        """Whether a keyword has the value that it had in the training."""
        old, new = (_plain_arguments(one)[0] for one in (self.arguments, {name: value}))
        return name in old and name in new and old[name] == new[name]

    def to_json(self) -> str:
        """The text of the entry."""
        recipe = {field.name: getattr(self.recipe, field.name) for field in fields(Recipe)}
        unsaved = set(self.unsaved)
        for group in ("options", "env_kwargs"):
            recipe[group], lost = _plain_arguments(recipe[group])
            unsaved |= lost if group == "options" else {group for _ in lost}
        content = {
            "format": FORMAT,
            "version": VERSION,
            "algorithm": self.algorithm,
            "env_id": None if "env_kwargs" in unsaved else self.env_id,
            "arguments": _plain_arguments(self.arguments)[0],
            "recipe": recipe,
            "self_play": self.self_play,
            "unsaved": sorted(unsaved),
            "stack": self.record.to_config(),
        }
        return json.dumps(content)

    @staticmethod
    def from_json(text: bytes, archive: zipfile.ZipFile) -> Description:
        """The inverse of :meth:`to_json`. It raises what a damaged text leads to."""
        content = json.loads(text)
        if content["format"] != FORMAT:
            raise ValueError(f"Its format is {content['format']!r}, and not {FORMAT!r}.")
        refuse_newer(content["version"], VERSION)
        recipe = {field.name: content["recipe"][field.name] for field in fields(Recipe)}
        for group in ("options", "env_kwargs"):
            recipe[group] = {name: _from_plain(x, archive) for name, x in recipe[group].items()}
        algorithm, env_id = content["algorithm"], content["env_id"]
        if not isinstance(env_id, (str, type(None))):
            raise ValueError(f"Its env_id is {env_id!r}, and no text.")
        return Description(
            algorithm if ":" in algorithm else known_name(algorithm),
            env_id,
            Recipe(**recipe),
            Record.from_config(content["stack"]),
            {name: _from_plain(value, archive) for name, value in content["arguments"].items()},
            content["self_play"],
            tuple(content["unsaved"]),
        )


def _plain_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Those that are plain data, and the names of the others."""
    plain, lost = {}, set()
    for name, value in arguments.items():
        try:
            plain[name] = _to_plain(value)
        except TypeError:
            lost.add(name)
    return plain, lost


def _to_plain(value: Any) -> Any:
    """JSON data that keeps tuples and the types of keys, since a tuple is a path."""
    if isinstance(value, SpecMetadata):
        return value.name.lower()
    if isinstance(value, Pretrained):
        return {"pretrained": value.to_config()}
    if isinstance(value, Mapping):
        return {"dict": [[_to_plain(key), _to_plain(item)] for key, item in value.items()]}
    if type(value) is tuple:
        return {"tuple": [_to_plain(item) for item in value]}
    if type(value) is list:
        return [_to_plain(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": array_to_config(value)}
    if isinstance(value, (np.number, np.bool_)):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"{type(value).__name__} is no plain data.")


def _from_plain(data: Any, archive: zipfile.ZipFile) -> Any:
    read = partial(_from_plain, archive=archive)
    if isinstance(data, list):
        return [read(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "array" in data:
        return array_from_config(data["array"])
    if "tuple" in data:
        return tuple(map(read, data["tuple"]))
    if (model := data.get("pretrained")) is not None:
        return from_saved(model, partial(archive.read, PRETRAINED + model["digest"]))
    return {read(key): read(item) for key, item in data["dict"]}


def add_entries(file: IO[bytes], description: Description, snapshots: list[Weights]) -> None:
    """Add ours to the zip that SB3 has just written."""
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(ENTRY, description.to_json())
        models = (description.recipe.options.get("pretrained") or {}).values()
        for digest, content in {model.digest: model.content for model in models}.items():
            if content is not None:
                archive.writestr(PRETRAINED + digest, content)
        if snapshots:
            with archive.open(SNAPSHOTS, "w", force_zip64=True) as entry:
                torch.save(snapshots, entry)


def with_suffix(path: str | os.PathLike[str], suffix: str) -> Path:
    """As SB3 names the file that it saves."""
    given = Path(path).expanduser()
    return given if given.suffix else given.with_name(given.name + suffix)


@dataclass(frozen=True)
class Saved:
    """A model's zip, read once, since a training may replace the file at any moment."""

    name: str
    content: bytes
    description: Description
    snapshots: list[Weights]

    @staticmethod
    def read(file: File) -> Saved:
        """Raises a ``ValueError`` that names the file, for all but a whole zip with our entry."""
        if isinstance(file, io.BufferedIOBase):
            file.seek(0)
            name, content = str(getattr(file, "name", "The given buffer")), file.read()
        else:
            path = Path(file).expanduser()
            path = path if path.is_file() or path.suffix == ".zip" else Path(f"{path}.zip")
            name, content = repr(str(path)), path.read_bytes()
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return Saved._of(name, content, archive)
        except _NotFromMake:
            raise ValueError(
                f"{name} was not saved by a model of sb3.make or sb3.load, so it does not know its "
                "environment. Open it with its algorithm's own load, such as PPO.load."
            ) from None
        except Exception as error:  # Damage may show as any error of zipfile, json or torch.
            cause = (
                f"A part is missing: {error.args[0]}."
                if isinstance(error, KeyError)
                else str(error)
            )
            raise ValueError(f"{name} cannot be read as a saved model. {cause}") from error

    @staticmethod
    def _of(name: str, content: bytes, archive: zipfile.ZipFile) -> Saved:
        if damaged := archive.testzip():
            raise ValueError(f"Its entry {damaged!r} is damaged.")
        archive.getinfo("data")  # A file that was cut short may pass for one of the zips inside it.
        if ENTRY not in archive.namelist():
            raise _NotFromMake
        snapshots = []
        if SNAPSHOTS in archive.namelist():
            snapshots = torch.load(io.BytesIO(archive.read(SNAPSHOTS)), "cpu", weights_only=True)
        description = Description.from_json(archive.read(ENTRY), archive)
        return Saved(name, content, description, snapshots)


class _NotFromMake(Exception):
    """A zip of SB3 lacks our entry."""

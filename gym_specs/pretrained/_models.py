"""Where a pretrained model comes from, and what a saved model keeps of it."""

from __future__ import annotations

import copy
import hashlib
import io
import pickle
import tempfile
import weakref
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn

from gym_specs._host._spaces import Config
from gym_specs.pretrained._files import GIVE_A_MODULE, digest_of, fetch, files_in, load_backbone
from gym_specs.pretrained._sentences import SentenceNetwork
from gym_specs.pretrained._vision import VisionNetwork
from gym_specs.specs._internal import CPU

# By model and device, so that all environments of a process share one copy.
_NETWORKS: weakref.WeakValueDictionary[tuple[str, torch.device], nn.Module] = (
    weakref.WeakValueDictionary()
)


class Pretrained(ABC):
    """One frozen model, whose network is loaded when it is first needed.

    :ivar name: for messages.
    :ivar digest: it is equal only for the same weights.
    :ivar device: where it runs. With None, that is where its input lies.
    """

    def __init__(self, name: str, digest: str) -> None:
        self.name, self.digest = name, digest
        self.device: torch.device | None = None
        self._networks: dict[torch.device, nn.Module] = {}

    def on(self, device: torch.device | str | None) -> Pretrained:
        """The same model, to be run on a device. None changes nothing."""
        moved = copy.copy(self)
        moved.device = self.device if device is None else torch.device(device)
        moved._networks = self._networks
        return moved

    def network(self, device: torch.device = CPU) -> nn.Module:
        """In eval mode, and without gradients. Others share it, so leave it as it is."""
        if device not in self._networks:
            key = self._sharing_key, device
            network = _NETWORKS.get(key)
            if network is None:
                network = (
                    self._load() if device == CPU else copy.deepcopy(self.network()).to(device)
                )
            self._networks[device] = _NETWORKS[key] = network
        return self._networks[device]

    @property
    def _sharing_key(self) -> str:
        return self.digest

    @abstractmethod
    def _load(self) -> nn.Module:
        """The frozen network, on the CPU."""

    @abstractmethod
    def to_config(self) -> Config:
        """JSON data for :func:`from_saved`. It is a stored format."""

    @property
    def content(self) -> bytes | None:
        """What a saved model must hold beside that, or None if it can be fetched again."""
        return None

    @property
    def as_argument(self) -> str | Pretrained:
        """For ``env.spec``: the name by which it can be found again, or else itself."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_networks": {}}

    def __repr__(self) -> str:
        return f"<pretrained {self.name}>"


class HubModel(Pretrained):
    """One revision of a model on the Hugging Face hub."""

    def __init__(self, name: str, revision: str, digest: str, folder: Path | None = None) -> None:
        super().__init__(name, digest)
        self._revision, self._folder = revision, folder

    @staticmethod
    def newest(name: str) -> HubModel:
        folder = fetch(name, None)
        return HubModel(name, folder.name, digest_of(folder), folder)

    def _load(self) -> nn.Module:
        folder = self._folder
        if folder is None or not folder.is_dir():
            folder = fetch(self.name, self._revision)
        if digest_of(folder) != self.digest:
            raise ValueError(
                f"The files of {self.name!r} at the revision {self._revision} are not those that "
                f"this model was trained with. Delete {str(folder)!r} to fetch them again, and "
                "check that HF_ENDPOINT names the same hub."
            )
        return _network_in(folder, self.name)

    def to_config(self) -> Config:
        return {"from": "hub", "name": self.name, "revision": self._revision, "digest": self.digest}

    @property
    def as_argument(self) -> str:
        return self.name


class FolderModel(Pretrained):
    """The files of a folder, as a zip in memory, since the folder may change or go."""

    def __init__(self, name: str, digest: str, content: bytes, path: str | None = None) -> None:
        super().__init__(name, digest)
        self._content, self._path = content, path

    @staticmethod
    def at(folder: Path) -> FolderModel:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
            for name, file in files_in(folder).items():
                archive.write(file, name)
        folder = folder.resolve()
        return FolderModel(folder.name, digest_of(folder), content.getvalue(), str(folder))

    def _load(self) -> nn.Module:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
                archive.extractall(folder)
            return _network_in(Path(folder), self.name)

    def to_config(self) -> Config:
        return {"from": "folder", "name": self.name, "digest": self.digest}

    @property
    def content(self) -> bytes:
        return self._content

    @property
    def as_argument(self) -> str | Pretrained:
        return self._path or self


class ModuleModel(Pretrained):
    """A user's module as it was at one moment, as a pickle. The module itself is never changed."""

    def __init__(self, name: str, digest: str, content: bytes) -> None:
        super().__init__(name, digest)
        self._content = content

    @staticmethod
    def of(module: nn.Module, taken: Collection[str]) -> ModuleModel:
        """Its digest is none of ``taken``, since a saved model finds each module by its digest."""
        name = type(module).__name__
        try:
            frozen = _frozen(copy.deepcopy(module).cpu())
            content = cloudpickle.dumps(frozen)
        except Exception as error:  # Whatever the module holds may refuse in its own way.
            raise TypeError(
                f"A pretrained module is saved with the model, and this {name} cannot be pickled. "
                f"Give a plain nn.Module, without TorchScript or open files. The cause: {error}"
            ) from error
        digest = hashlib.sha256(repr([type(part).__name__ for part in frozen.modules()]).encode())
        for key, tensor in frozen.state_dict().items():
            if isinstance(tensor, Tensor):
                digest.update(f"{key}:{tuple(tensor.shape)}:".encode())
                digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        while digest.hexdigest() in taken:  # Equal weights may go with other code or settings.
            digest.update(b"another")
        return ModuleModel(name, digest.hexdigest(), content)

    def _load(self) -> nn.Module:
        return pickle.loads(self._content)

    @property
    def _sharing_key(self) -> str:
        """Modules with equal weights may differ in their code, or in a stride."""
        return hashlib.sha256(self._content).hexdigest()

    def to_config(self) -> Config:
        return {"from": "module", "name": self.name, "digest": self.digest}

    @property
    def content(self) -> bytes:
        return self._content


def from_saved(config: Mapping[str, Any], read_content: Callable[[], bytes]) -> Pretrained:
    """The model that gave this ``to_config()``. Nothing is fetched or loaded yet."""
    if config["from"] == "hub":
        return HubModel(config["name"], config["revision"], config["digest"])
    kind = {"folder": FolderModel, "module": ModuleModel}[config["from"]]
    return kind(config["name"], config["digest"], read_content())


def _frozen(network: nn.Module) -> nn.Module:
    network.zero_grad()
    network.eval()  # An override may return nothing.
    return network.requires_grad_(False)


def _network_in(folder: Path, name: str) -> nn.Module:
    try:
        backbone, lacks_pooler = load_backbone(folder)
        takes = backbone.main_input_name
        if takes == "pixel_values":
            return _frozen(VisionNetwork(backbone, folder, lacks_pooler))
        if takes == "input_ids":
            return _frozen(SentenceNetwork(backbone, folder))
        raise ValueError(f"It takes {takes}, and neither images nor text. {GIVE_A_MODULE}")
    except ValueError as error:
        raise ValueError(f"Cannot use the model {name!r}. {error}") from error

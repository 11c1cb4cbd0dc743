"""The files of a model, in a folder or on the Hugging Face hub, and what ``transformers`` reads."""

from __future__ import annotations

import hashlib
import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

# Settings, weights and vocabularies. Code and pickles are never fetched, read or saved.
_PATTERNS = ("*.json", "model*.safetensors", "*.txt", "*.model", "*_Pooling/config.json")
_BLOCK_BYTES = 2**20
GIVE_A_MODULE = "Choose another model, or for images give an nn.Module of your own."


def require_extra() -> None:
    """Raise unless the packages of the extra ``pretrained`` are installed."""
    packages = {"transformers": "transformers", "PIL": "pillow"}
    if missing := [name for key, name in packages.items() if importlib.util.find_spec(key) is None]:
        raise ImportError(
            "A model from the hub or from a folder needs the extra 'pretrained'. Run "
            f"'pip install {' '.join(missing)}'."
        )


def fetch(name: str, revision: str | None) -> Path:
    """The folder of a model in the hub's cache. Its name is the revision."""
    require_extra()
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(name, revision=revision, allow_patterns=list(_PATTERNS))
    except Exception as error:  # The hub's errors share no narrower base.
        at = "" if revision is None else f" at the revision {revision}"
        raise ValueError(
            f"{name!r} is no folder, and cannot be fetched from the Hugging Face hub{at}. Check "
            "the name and the network, log in with 'hf auth login' if it is gated, or give a "
            f"folder that holds it. The cause: {error}"
        ) from error
    return Path(folder)


def files_in(folder: Path) -> dict[str, Path]:
    """Those that make up the model, by their names within the folder, in order."""
    found = {file for pattern in _PATTERNS for file in folder.glob(pattern) if file.is_file()}
    return dict(sorted((file.relative_to(folder).as_posix(), file) for file in found))


def digest_of(folder: Path) -> str:
    """It changes with the weights, and with all that decides what they are given."""
    digest = hashlib.sha256()
    for name, file in files_in(folder).items():
        digest.update(f"{name}:{file.stat().st_size}:".encode())
        with file.open("rb") as content:
            while block := content.read(_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()


def read_json(file: Path, default: Any) -> Any:
    return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else default


def load_backbone(folder: Path) -> tuple[nn.Module, bool]:
    """The model without any head, and whether the weights of its pooler are missing."""
    require_extra()
    from transformers import AutoModel

    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise ValueError(
            "It lacks config.json or model.safetensors. Save it with save_pretrained of "
            "transformers, beside its processor or its tokenizer, and give that folder."
        )
    for name in ("config.json", "preprocessor_config.json", "tokenizer_config.json"):
        if "auto_map" in read_json(folder / name, {}):
            raise ValueError(f"It needs its repository's code, which is never run. {GIVE_A_MODULE}")
    with reading("weights"):
        backbone, report = AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise ValueError(
            f"It lacks the weights {needed[:3]}, which would be random. {GIVE_A_MODULE}"
        )
    return backbone, bool(missing)


@contextmanager
def reading(part: str) -> Iterator[None]:
    """Hide what ``transformers`` says of the heads that it leaves out, and explain its errors."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # Each kind of model raises its own.
        raise ValueError(
            f"transformers cannot read its {part}. {GIVE_A_MODULE} The cause: {error}"
        ) from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()

"""A text model of ``transformers``, pooled as sentence-transformers would pool it."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_specs.pretrained._files import read_json, reading

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}
_ANOTHER = "Choose another, such as sentence-transformers/all-MiniLM-L6-v2."


class SentenceNetwork(nn.Module):
    """Takes the ids of ``TokenIds``, and gives one vector for each string.

    :ivar tokenizer: the JSON text of its tokenizer.
    :ivar most_tokens: how many a string may have.
    """

    def __init__(self, backbone: nn.Module, folder: Path) -> None:
        super().__init__()
        from transformers import AutoTokenizer

        self.backbone = backbone
        self._pooling, self._is_normalized = _read_modules(folder)
        settings = read_json(folder / "sentence_bert_config.json", {})
        usage = read_json(folder / "config_sentence_transformers.json", {})
        if settings.get("do_lower_case") or usage.get("default_prompt_name"):
            raise ValueError(f"It changes each string before its tokenizer does. {_ANOTHER}")
        if not any(folder.glob("tokenizer*")):  # transformers would make one without words.
            raise ValueError("It has no tokenizer. Save that in the same folder.")
        with reading("tokenizer"):
            loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            tokenizer = loaded.backend_tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer: str = tokenizer.to_str()
        positions = getattr(backbone.config, "max_position_embeddings", None)
        limits = (settings.get("max_seq_length"), positions, loaded.model_max_length)
        self.most_tokens: int = min(filter(None, limits))
        self._padding_token = loaded.pad_token_id or 0

    def forward(self, ids: Tensor) -> Tensor:
        is_token = ids > 0
        tokens = torch.where(is_token, ids.long() - 1, self._padding_token)
        states = self.backbone(input_ids=tokens, attention_mask=is_token.long()).last_hidden_state
        if self._pooling == "cls":
            pooled = states[:, 0]
        else:
            weights = is_token[..., None].to(states.dtype)
            pooled = (states * weights).sum(1) / weights.sum(1).clamp(min=1)
        return functional.normalize(pooled, dim=1) if self._is_normalized else pooled


def _read_modules(folder: Path) -> tuple[str, bool]:
    """The pooling, and whether the result has the length 1. A plain model gets the mean."""
    pooling, is_normalized = "mean", False
    for module in read_json(folder / "modules.json", []):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = _read_pooling(folder / module["path"] / "config.json")
        elif kind == "Normalize":
            is_normalized = True
        elif kind != "Transformer":
            raise ValueError(f"It has a {kind} layer after its transformer. {_ANOTHER}")
    return pooling, is_normalized


def _read_pooling(file: Path) -> str:
    settings = read_json(file, {})
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    modes = [_POOLINGS.get(key.removeprefix("pooling_mode_"), key) for key in flags]
    modes = modes or [settings.get("pooling_mode")]  # Newer files name it.
    if modes not in (["mean"], ["cls"]):
        raise ValueError(f"It pools by {modes}, and not by the mean or the first token. {_ANOTHER}")
    return modes[0]

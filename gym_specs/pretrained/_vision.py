"""A vision model of ``transformers``, with what its processor does as plain torch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_specs.pretrained._files import GIVE_A_MODULE, reading

# By Pillow's numbers.
_FILTERS = {2: "bilinear", 3: "bicubic"}
# From this size on, ConvNeXt's processor stretches an image, and does not crop it.
_UNCROPPED_SIDE = 384
# With weights in multiples of this, float32 sums bytes exactly, in any order. So every runtime
# rounds to the same bytes, and only a few of those differ from the processor's.
_WEIGHT_UNIT = 2**-15
_MOST_LEVELS_APART = 3

Size = tuple[int, int]


def resized(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Images in 0..1 after the weights of a resizing, with Pillow's rounding after each axis."""
    return _as_bytes(rows @ _as_bytes(_as_bytes(images * 255) @ columns)) / 255


def _as_bytes(levels: Tensor) -> Tensor:
    return (levels + 0.5).floor().clamp(0, 255)


class VisionNetwork(nn.Module):
    """Takes resized colour images in 0..1, and gives the model's pooled output.

    :param takes_first_token: for a classifier such as ViT's, which reads that and has no pooler.
    """

    factor: Tensor
    offset: Tensor

    def __init__(self, backbone: nn.Module, folder: Path, takes_first_token: bool) -> None:
        super().__init__()
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        with reading("image processor"):
            processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self.backbone, self._takes_first_token = backbone, takes_first_token
        self._processor, self._settings = processor, processor.to_dict()
        settings = self._settings
        white = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
        is_normalized = settings.get("do_normalize")
        mean, std = (settings["image_mean"], settings["image_std"]) if is_normalized else (0, 1)
        mean, std = (torch.tensor(x, dtype=torch.float32).reshape(-1, 1, 1) for x in (mean, std))
        self.register_buffer("factor", white / std)
        self.register_buffer("offset", -mean / std)

    def forward(self, images: Tensor) -> Tensor:
        output = self.backbone(pixel_values=self._normalized(images))
        if self._takes_first_token:
            return output.last_hidden_state[:, 0]
        return output.pooler_output.flatten(1)

    def _normalized(self, images: Tensor) -> Tensor:
        return images * self.factor + self.offset

    def resizing(self, size: Size) -> tuple[Tensor, Tensor]:
        """The weights with which :func:`resized` treats images of a size as the processor does."""
        scaled, cropped = _sizes(self._settings, size)
        mode = _FILTERS.get(self._settings.get("resample", 2), "bilinear")
        rows, columns = (
            _weights(*sides, mode) for sides in zip(size, scaled, cropped, strict=True)
        )
        self._require_as_processed(rows, columns.T, size)
        return rows, columns.T.contiguous()

    def _require_as_processed(self, rows: Tensor, columns: Tensor, size: Size) -> None:
        """Processors have more settings than a size and a crop, so compare with the real one."""
        image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        with reading("image processor"):
            processed = self._processor(
                image, input_data_format="channels_last", return_tensors="pt"
            )
        theirs = processed["pixel_values"][0]
        ours = self._normalized(resized(torch.tensor(image).movedim(-1, 0) / 255, rows, columns))
        slack = self.factor.abs() * _MOST_LEVELS_APART / 255
        if ours.shape != theirs.shape or ((ours - theirs).abs() > slack).any():
            raise ValueError(
                f"Its {type(self._processor).__name__} does more than to resize, crop and "
                f"normalize, which an agent could not repeat. {GIVE_A_MODULE}"
            )


def _sizes(settings: dict[str, Any], size: Size) -> tuple[Size, Size]:
    """Height and width after the resizing, and after the crop."""
    wanted = dict(settings.get("size") or {}) if settings.get("do_resize") else {}
    side, share = wanted.get("shortest_edge"), settings.get("crop_pct")
    if side and share and side < _UNCROPPED_SIDE:
        return _with_shorter_side(size, int(side / share)), (side, side)
    if side:
        scaled = (side, side) if share else _with_shorter_side(size, side)
    else:
        scaled = wanted.get("height") or size[0], wanted.get("width") or size[1]
    if not settings.get("do_center_crop"):
        return scaled, scaled
    return scaled, (settings["crop_size"]["height"], settings["crop_size"]["width"])


def _with_shorter_side(size: Size, side: int) -> Size:
    longer = int(side * max(size) / min(size))
    return (side, longer) if size[0] <= size[1] else (longer, side)


def _weights(old: int, new: int, kept: int, mode: str) -> Tensor:
    """For each of the middle ``kept`` of ``new`` pixels, the share of each old one."""
    eye = torch.eye(old)[None, None]
    weights = functional.interpolate(eye, (new, old), mode=mode, antialias=True)[0, 0]
    first = max(new - kept, 0) // 2
    return (weights[first : first + kept] / _WEIGHT_UNIT).round() * _WEIGHT_UNIT

"""Frozen pretrained networks that map RGB images to feature vectors.

`load_backbone` builds a `Backbone` from timm, transformers or torchvision. The `deep` and `encoder`
descriptors and the pretrained baselines call it. torch is imported lazily, because it is slow to import.

`resolve_model_files` finds or downloads a model, and returns its directory, revision and SHA-256. A model
family, from `transformers_models`, says which transformers class to load and how to pool its tokens.
"""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from qhar.errors import import_optional
from qhar.features import transformers_models
from qhar.vision.pretrained import ModelFiles, resolve_model_files, translate_load_errors, verify_sha256

BATCH_SIZE = 8
SQUEEZENET = "squeezenet-bypass"
LOCAL_TIMM_PREFIX = "local-dir:"  # precedes the path of a directory in timm's format
FEATURE_MAP_INPUT_PIXELS = 128  # input size with maps=True, unless the network's own is fixed
_LOAD_ERROR = "The backbone {!r} cannot be loaded; choose another with --backbone."


@dataclass(frozen=True)
class Backbone:
    """A frozen network and the preprocessing that it was trained with.

    Attributes:
        network: The torch module, in evaluation mode.
        forward: Maps `network` and a normalised batch (n, 3, input_size, input_size) to features (n, ...).
        input_size: The side in pixels to which images are resized. They are never cropped.
        mean: The per-channel mean that is subtracted from pixel values in [0, 1].
        std: The per-channel standard deviation by which they are then divided.
        resample: Pillow's resampling filter, or None for OpenCV's bilinear interpolation.
        frame_count: The number of consecutive frames in a video network's input; 1 for an image network.
    """

    network: Any
    forward: Callable[[Any, Any], Any]
    input_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: Image.Resampling | None = None
    frame_count: int = 1

    def __call__(self, images: np.ndarray, *, device: str = "cpu", half: bool = False) -> np.ndarray:
        """Run batched inference on `images`.

        Args:
            images: RGB uint8 array of shape (n, height, width, 3).
            device: The torch device to run on.
            half: Whether to use bfloat16 if `device` supports it natively.

        Returns:
            A float32 array of shape (n, n_features).
        """
        import torch

        self.network.to(device)
        batch_size = BATCH_SIZE if self.frame_count == 1 else self.frame_count
        batches = (images[start : start + batch_size] for start in range(0, len(images), batch_size))
        device_type = torch.device(device).type
        # Autocast converts weights as they are used, so no second copy of them is kept.
        use_autocast = half and _supports_bfloat16(device_type)
        precision = torch.autocast(device_type, torch.bfloat16) if use_autocast else nullcontext()
        with torch.inference_mode(), precision:
            return torch.cat([self.extract_features(batch).float().cpu() for batch in batches]).numpy()

    def extract_features(self, images: np.ndarray) -> Any:
        """Return a differentiable tensor (n, n_features) for RGB uint8 `images` (n, height, width, 3)."""
        import torch

        resized = np.stack([self._resize_image(image) for image in images])
        normalized = torch.from_numpy(((resized / 255 - self.mean) / self.std).astype(np.float32))
        batch = normalized.permute(0, 3, 1, 2).to(next(self.network.parameters()).device)
        if self.frame_count == 1:
            return self.forward(self.network, batch).flatten(1)
        return torch.cat([self._forward_frames(frames) for frames in batch.split(self.frame_count)])

    def _resize_image(self, image: np.ndarray) -> np.ndarray:
        size = (self.input_size, self.input_size)
        if self.resample is None:
            return cv2.resize(image, size)
        return np.asarray(Image.fromarray(image).resize(size, self.resample))

    def _forward_frames(self, frames: Any) -> Any:
        """Return one feature row per frame, repeating `frames` if there are fewer than `frame_count`."""
        frame_indices = np.arange(self.frame_count) * len(frames) // self.frame_count
        first_occurrences = np.searchsorted(frame_indices, np.arange(len(frames)))
        return self.forward(self.network, frames[frame_indices])[first_occurrences]


@cache
def load_backbone(
    name: str,
    revision: str | None = None,
    sha256: str | None = None,
    *,
    maps: bool = False,
    native: bool = True,
) -> Backbone:
    """Load a pretrained network, once per process.

    Weights are read from safetensors or with torch's weights-only loader, and no code from a hub is run.

    Args:
        name: `timm/NAME` or `local-dir:DIRECTORY` for timm, `SQUEEZENET` for torchvision, and any other hub
            id or directory for transformers.
        revision: The hub revision, or None for the cached or latest one.
        sha256: The expected hash of the weights, or None to accept any.
        maps: For a timm network, whether to return the last feature map of each image and of an augmented
            copy, instead of pooled features.
        native: Whether to use the model's own preprocessing. If False, images are resized with OpenCV's
            bilinear interpolation, and a transformers model returns its pooled output at its processor's
            crop size, or 224 pixels.

    Raises:
        InputError: If the weights do not match `sha256`.
        QharError: If the model is unavailable, corrupt or unsupported.
    """
    with translate_load_errors(_LOAD_ERROR.format(name)):
        if name == SQUEEZENET:
            backbone = _load_squeezenet()
        elif is_timm_model(name):
            backbone = _load_timm_backbone(_locate_weights(name, revision, sha256).directory, maps)
        else:
            backbone = _load_transformers_backbone(_locate_weights(name, revision, sha256).directory, native)
    return backbone if native else replace(backbone, resample=None)


def resolve_backbone_version(
    name: str, revision: str | None = None, sha256: str | None = None
) -> tuple[str | None, str]:
    """Return the hub revision and SHA-256 of a backbone's weights, downloading them if necessary.

    The arguments and exceptions are those of `load_backbone`. The revision is None for local weights.
    """
    if name != SQUEEZENET:
        with translate_load_errors(_LOAD_ERROR.format(name)):
            return _locate_weights(name, revision, sha256)[1:]
    tensors = load_backbone(name).network.state_dict().values()
    digest = hashlib.sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in tensors)).hexdigest()
    verify_sha256(name, digest, sha256)
    return None, digest


def is_timm_model(name: str) -> bool:
    return name.startswith(("timm/", LOCAL_TIMM_PREFIX))


def forward_with_bypasses(squeezenet: Any, batch: Any) -> Any:
    """Run torchvision's SqueezeNet with residual bypasses around Fire 3, 5, 7 and 9; average-pool Fire 9."""
    fire_index = 1
    for layer in squeezenet.features:
        is_fire = hasattr(layer, "squeeze")
        fire_index += is_fire
        batch = batch + layer(batch) if is_fire and fire_index % 2 else layer(batch)
    return batch.mean(dim=(2, 3))


def _locate_weights(name: str, revision: str | None, sha256: str | None) -> ModelFiles:
    if not is_timm_model(name):
        return resolve_model_files(name, revision, sha256, check=transformers_models.read_model_family)
    import_optional("timm", extra="deep")
    return resolve_model_files(name.removeprefix(LOCAL_TIMM_PREFIX), revision, sha256)


def _supports_bfloat16(device_type: str) -> bool:
    """Return whether the hardware has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    import torch

    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _load_squeezenet() -> Backbone:
    models = import_optional("torchvision.models", extra="deep")
    weights, network = models.SqueezeNet1_0_Weights.IMAGENET1K_V1, models.squeezenet1_0()
    network.load_state_dict(weights.get_state_dict(progress=False, check_hash=True, weights_only=True))
    del network.classifier
    config = weights.transforms()
    return Backbone(
        network.eval(),
        forward_with_bypasses,
        config.crop_size[0],
        config.mean,
        config.std,
        Image.Resampling.BILINEAR,
    )


def _load_timm_backbone(directory: Path, maps: bool) -> Backbone:
    timm = import_optional("timm", extra="deep")
    network = timm.create_model(f"{LOCAL_TIMM_PREFIX}{directory}", pretrained=True, num_classes=0).eval()
    config = network.pretrained_cfg
    use_own_size = not maps or config.get("fixed_input_size")
    return Backbone(
        network,
        forward=_forward_feature_maps if maps else lambda module, batch: module(batch),
        input_size=config["input_size"][-1] if use_own_size else FEATURE_MAP_INPUT_PIXELS,
        mean=config["mean"],
        std=config["std"],
        resample=Image.Resampling[config["interpolation"].upper()],
    )


def _forward_feature_maps(network: Any, batch: Any) -> Any:
    """Return the last feature maps (n, 2, ...) of `batch` and of a flipped, shifted copy."""
    import torch

    shift = batch.shape[-1] // 16
    augmented = torch.nn.functional.pad(batch.flip(-1), (shift, -shift, shift, -shift), mode="replicate")
    return torch.stack([network.forward_features(view) for view in (batch, augmented)], dim=1)


def _load_transformers_backbone(directory: Path, native: bool) -> Backbone:
    family = transformers_models.read_model_family(directory) if native else transformers_models.ModelFamily()
    network = transformers_models.load_vision_model(directory, family)
    preprocessing = transformers_models.read_preprocessing(directory, native=native)
    if family.is_video:
        return Backbone(network, family.forward, frame_count=network.config.num_frames, **preprocessing)
    backbone = Backbone(network, family.forward, **preprocessing)
    try:  # a configuration can disable the pooled output that its model class declares
        backbone(np.zeros((1, backbone.input_size, backbone.input_size, 3), np.uint8))
    except (AttributeError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"Its forward pass returns no features for an image. {transformers_models.SUPPORTED_MODELS}"
        ) from error
    return backbone

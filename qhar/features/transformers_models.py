"""Load the vision model and preprocessing parameters of a transformers checkpoint, for use as a backbone.

Model types differ in the class that holds the vision model and in how its tokens are pooled;
`MODEL_FAMILIES` lists both. transformers is imported lazily, because importing it takes seconds.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from PIL import Image

from qhar.vision.pretrained import CONFIG_FILENAME, PROCESSOR_FILENAMES

SUPPORTED_MODELS = (
    "Backbones are timm models (timm/NAME or local-dir:DIRECTORY), ViT, ViT-MAE, DINOv2, CLIP, SigLIP,"
    " ConvNeXt, X-CLIP, VideoMAE, and other transformers image models with a pooled output, such as ResNet."
)


def _forward_pooler(network: Any, batch: Any) -> Any:
    return network(batch).pooler_output


def _forward_class_token(network: Any, batch: Any) -> Any:
    return network(batch).last_hidden_state[:, 0]


def _forward_patch_mean(network: Any, batch: Any) -> Any:
    """Return ViT-MAE's mean patch token. It sorts patches by `noise`, so increasing noise keeps the order."""
    import torch

    noise = torch.arange(network.embeddings.patch_embeddings.num_patches, device=batch.device)
    return network(batch, noise=noise.expand(len(batch), -1)).last_hidden_state[:, 1:].mean(dim=1)


def _forward_tubelet_mean(network: Any, frames: Any) -> Any:
    """Return VideoMAE's mean token per frame. A token spans `tubelet_size` frames, which share a row."""
    size = network.config.tubelet_size
    tokens = network(frames[None]).last_hidden_state[0]
    return tokens.unflatten(0, (len(frames) // size, -1)).mean(dim=1).repeat_interleave(size, dim=0)


@dataclass(frozen=True)
class ModelFamily:
    """How to load and run one `model_type`. The defaults suit any image model with a pooled output.

    Attributes:
        class_name: The transformers class that holds only the vision model.
        forward: Maps the model and a normalised batch (n, 3, height, width) to features (n, ...).
        load_options: Keyword arguments for `from_pretrained`.
        is_video: Whether a batch is the consecutive frames of one video.
    """

    class_name: str = "AutoModel"
    forward: Callable[[Any, Any], Any] = _forward_pooler
    load_options: Mapping[str, Any] = field(default_factory=dict)
    is_video: bool = False


# transformers names these weights without the prefix that checkpoints have.
X_CLIP_FAMILY = ModelFamily(
    "XCLIPVisionModel", load_options={"key_mapping": {r"^vision_model\.": ""}}, is_video=True
)
MODEL_FAMILIES = {
    "vit": ModelFamily("ViTModel", _forward_class_token, {"add_pooling_layer": False}),
    "vit_mae": ModelFamily("ViTMAEModel", _forward_patch_mean, {"mask_ratio": 0.0}),
    "dinov2": ModelFamily("Dinov2Model"),
    "clip": ModelFamily("CLIPVisionModel"),
    "siglip": ModelFamily("SiglipVisionModel"),
    "convnext": ModelFamily("ConvNextModel"),
    "xclip": X_CLIP_FAMILY,
    "xclip_vision_model": X_CLIP_FAMILY,
    "videomae": ModelFamily("VideoMAEModel", _forward_tubelet_mean, is_video=True),
}


def read_model_family(directory: Path) -> ModelFamily:
    """Return the family of the checkpoint in `directory`, reading only its configuration file.

    Raises:
        ValueError: If its `model_type` is not supported.
    """
    config = json.loads((directory / CONFIG_FILENAME).read_bytes())
    model_type = config.get("model_type")
    if model_type in MODEL_FAMILIES:
        return MODEL_FAMILIES[model_type]
    if "num_frames" not in config and _is_pooled_image_model(model_type):
        return ModelFamily()
    raise ValueError(f"Its model_type is {model_type!r}, which is not supported. {SUPPORTED_MODELS}")


def _is_pooled_image_model(model_type: str | None) -> bool:
    """Return whether the `forward` of `model_type` takes `pixel_values` and declares a `pooler_output`."""
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    if model_type not in CONFIG_MAPPING:
        return False
    config_class = CONFIG_MAPPING[model_type]
    if config_class not in MODEL_MAPPING or not inspect.isclass(MODEL_MAPPING[config_class]):
        return False
    signature = inspect.signature(MODEL_MAPPING[config_class].forward)
    output_types = get_args(signature.return_annotation) or [signature.return_annotation]
    return list(signature.parameters)[1:2] == ["pixel_values"] and any(
        hasattr(output_type, "pooler_output") for output_type in output_types
    )


def load_vision_model(directory: Path, family: ModelFamily) -> Any:
    """Load the vision model of the checkpoint in `directory`, frozen and in float32.

    Raises:
        ValueError: If a weight is missing. It would be initialised at random, differently in each process.
    """
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network, loading_info = getattr(transformers, family.class_name).from_pretrained(
        directory, dtype="float32", trust_remote_code=False, output_loading_info=True, **family.load_options
    )
    if missing_keys := loading_info["missing_keys"]:
        raise ValueError(f"The checkpoint has no weights for {min(missing_keys)}.")
    return network.eval().requires_grad_(False)


def read_preprocessing(directory: Path, *, native: bool) -> dict[str, Any]:
    """Return a `Backbone`'s `input_size`, `mean`, `std` and, if `native`, `resample` for a checkpoint.

    Without `native`, the size is the processor's crop height or 224, and `do_normalize` is ignored.
    """
    if not native:
        processor = _load_image_processor(directory)
        size = (getattr(processor, "crop_size", None) or processor.size).get("height") or 224
        return {"input_size": size, "mean": processor.image_mean, "std": processor.image_std}
    path = directory / PROCESSOR_FILENAMES[0]
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    # The processor class is slow to import and may need torchvision, so it is only a fallback.
    if not config.keys() >= {"size", "image_mean", "image_std", "resample"}:
        config = _load_image_processor(directory).to_dict()
    size = (config.get("do_center_crop", True) and config.get("crop_size")) or config["size"]
    normalize = config.get("do_normalize", True) and config.get("image_mean") is not None
    return {
        "input_size": size
        if isinstance(size, int)
        else size.get("height") or size.get("shortest_edge") or 224,
        "mean": config["image_mean"] if normalize else (0.0, 0.0, 0.0),
        "std": config["image_std"] if normalize else (1.0, 1.0, 1.0),
        "resample": Image.Resampling(config.get("resample", Image.Resampling.BILINEAR)),
    }


def _load_image_processor(directory: Path) -> Any:
    import transformers

    return transformers.AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)

"""Pretrained backbones, on tiny random checkpoints, against transformers and timm."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from qhar.errors import QharError
from qhar.features import backbones
from qhar.features.backbones import load_backbone
from qhar.features.descriptors.deep import DeepDescriptor
from qhar.serialization.format_1 import _build_deep_parameters

TINY_CONFIG = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VISION_CONFIG = TINY_CONFIG | {"image_size": 32, "patch_size": 8}
NORMALIZATION = {"image_mean": [0.2, 0.4, 0.6], "image_std": [0.3, 0.2, 0.1]}
RESIZE_OPTIONS = NORMALIZATION | {"size": {"height": 32, "width": 32}}
CROP_OPTIONS = NORMALIZATION | {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
DUAL_ENCODER_CONFIG = {"vision_config": VISION_CONFIG, "text_config": TINY_CONFIG}


def make_images(count, side=48):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


def build_vit():
    network = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION_CONFIG))
    return (
        network,
        transformers.ViTImageProcessor(**RESIZE_OPTIONS),
        lambda x: network.vit(x).last_hidden_state[:, 0],
    )


def build_vit_mae():
    decoder = {f"decoder_{name}": size for name, size in TINY_CONFIG.items()}
    network = transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(**VISION_CONFIG, **decoder))

    def forward_unmasked(x):  # the mean is the same however the patches are shuffled
        network.config.mask_ratio = 0.0
        return network.vit(x).last_hidden_state[:, 1:].mean(dim=1)

    return network, transformers.ViTImageProcessor(**RESIZE_OPTIONS), forward_unmasked


def build_dinov2():
    network = transformers.Dinov2ForImageClassification(
        transformers.Dinov2Config(**VISION_CONFIG | {"image_size": 64})
    )
    return network, transformers.BitImageProcessor(**CROP_OPTIONS), lambda x: network.dinov2(x).pooler_output


def build_clip():
    network = transformers.CLIPModel(transformers.CLIPConfig(**DUAL_ENCODER_CONFIG))
    return (
        network,
        transformers.CLIPImageProcessor(**CROP_OPTIONS),
        lambda x: network.vision_model(x).pooler_output,
    )


def build_siglip():
    network = transformers.SiglipModel(transformers.SiglipConfig(**DUAL_ENCODER_CONFIG))
    return (
        network,
        transformers.SiglipImageProcessor(**RESIZE_OPTIONS),
        lambda x: network.vision_model(x).pooler_output,
    )


def build_convnext():
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1])
    network = transformers.ConvNextForImageClassification(config)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 384}, **NORMALIZATION)
    return network, processor, lambda x: network.convnext(x).pooler_output


def build_swin():
    config = transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1], num_heads=[1], window_size=4)
    network = transformers.SwinForImageClassification(config)
    return network, transformers.ViTImageProcessor(**RESIZE_OPTIONS), lambda x: network.swin(x).pooler_output


def build_xclip():
    mit = {f"mit_{name}": size for name, size in TINY_CONFIG.items()}
    configs = DUAL_ENCODER_CONFIG | {"vision_config": VISION_CONFIG | mit | {"num_frames": 4}}
    network = transformers.XCLIPModel(transformers.XCLIPConfig(**configs, projection_dim=8, prompt_layers=1))
    return (
        network,
        transformers.VideoMAEImageProcessor(**CROP_OPTIONS),
        lambda x: network.vision_model(x[0]).pooler_output,
    )


def build_videomae():
    network = transformers.VideoMAEForVideoClassification(
        transformers.VideoMAEConfig(**VISION_CONFIG, num_frames=4)
    )

    def forward_per_frame(x):
        early, late = network.videomae(x).last_hidden_state[0].chunk(2)
        return torch.stack([tokens.mean(dim=0) for tokens in (early, early, late, late)])

    return network, transformers.VideoMAEImageProcessor(**CROP_OPTIONS), forward_per_frame


@pytest.fixture
def save_checkpoint(tmp_path):
    """A function that saves a full checkpoint, and returns its path and a reference implementation."""

    def save_model(build_model):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network, processor, forward = build_model()
        network.eval().save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)

        @torch.no_grad()
        def compute_expected(images):
            return forward(processor(list(images), return_tensors="pt").pixel_values).numpy()

        return str(tmp_path), compute_expected

    return save_model


@pytest.mark.parametrize(
    "build_model",
    [
        build_vit,
        build_vit_mae,
        build_dinov2,
        build_clip,
        build_siglip,
        build_convnext,
        build_swin,
        build_xclip,
        build_videomae,
    ],
)
def test_backbone_matches_transformers_processor_and_model(save_checkpoint, build_model):
    directory, compute_expected = save_checkpoint(build_model)
    backbone = load_backbone(directory)
    assert backbone.input_size == (384 if build_model is build_convnext else 32)
    assert backbone.frame_count == (4 if build_model in (build_xclip, build_videomae) else 1)
    exact, resized = make_images(4, backbone.input_size), make_images(4)
    assert backbone(exact) == pytest.approx(compute_expected(exact), abs=1e-4)
    # Pillow and torchvision round a resized pixel differently.
    assert backbone(resized) == pytest.approx(compute_expected(resized), abs=0.02)
    assert np.array_equal(backbone(exact), backbone(exact))


def test_timm_backbone_matches_timm_transform_and_model(tmp_path):
    timm = pytest.importorskip("timm")
    config = {"crop_pct": 1.0, "interpolation": "bicubic"}
    network = timm.create_model("test_vit", pretrained_cfg_overlay=config).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    batch = torch.stack([transform(Image.fromarray(image)) for image in make_images(2)])
    expected = network.forward_head(network.forward_features(batch), pre_logits=True).detach().numpy()
    assert load_backbone(f"local-dir:{tmp_path}")(make_images(2)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("build_model", [build_xclip, build_videomae])
def test_video_backbone_splits_frames_and_repeats_those_of_a_short_batch(save_checkpoint, build_model):
    directory, compute_expected = save_checkpoint(build_model)
    backbone, images = load_backbone(directory), make_images(6, 32)
    rows = np.vstack([compute_expected(images[:4]), compute_expected(images[[4, 4, 5, 5]])[[0, 2]]])
    assert backbone(images) == pytest.approx(rows, abs=1e-4)
    assert backbone(images[:1]) == pytest.approx(compute_expected(images[[0] * 4])[:1], abs=1e-4)


def test_videomae_loads_published_bias_names(save_checkpoint, tmp_path):
    directory, compute_expected = save_checkpoint(build_videomae)
    weights = load_file(tmp_path / "model.safetensors")
    published = {
        name.replace("query.bias", "q_bias").replace("value.bias", "v_bias"): weight.clone()
        for name, weight in weights.items()
        if not name.endswith("key.bias")
    }
    save_file(published, tmp_path / "model.safetensors")
    assert load_backbone(directory)(make_images(4, 32)) == pytest.approx(
        compute_expected(make_images(4, 32)), abs=1e-4
    )


@pytest.mark.parametrize("supports_bfloat16", [True, False])
def test_half_uses_bfloat16_only_with_hardware_support(save_checkpoint, monkeypatch, supports_bfloat16):
    monkeypatch.setattr(backbones, "_supports_bfloat16", lambda device_type: supports_bfloat16)
    backbone = load_backbone(save_checkpoint(build_xclip)[0])
    half, full = backbone(make_images(4), half=True), backbone(make_images(4))
    assert half.dtype == np.float32
    assert half == pytest.approx(full, abs=0.1)
    assert np.array_equal(half, full) != supports_bfloat16


def test_bfloat16_checkpoint_gives_float32_features(tmp_path):
    network, processor, _ = build_vit()
    network.bfloat16().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    rows = load_backbone(str(tmp_path))(make_images(3))
    assert (rows.shape, rows.dtype) == ((3, 8), np.float32)


def test_incomplete_processor_config_falls_back_to_class_defaults(save_checkpoint, tmp_path):
    directory, _ = save_checkpoint(build_siglip)
    config = {"image_processor_type": "SiglipImageProcessor", "size": RESIZE_OPTIONS["size"]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    backbone = load_backbone(directory)
    assert (list(backbone.mean), backbone.resample) == ([0.5] * 3, Image.Resampling.BICUBIC)


def test_pin_weights_rejects_missing_weights(save_checkpoint, tmp_path):
    directory, _ = save_checkpoint(build_vit)
    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "model.safetensors").items()}
    del weights["vit.layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(QharError, match="no weights for layernorm"):
        DeepDescriptor(directory).pin_weights()


def test_load_backbone_rejects_corrupt_weights(save_checkpoint, tmp_path):
    directory, _ = save_checkpoint(build_vit)
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(QharError, match="cannot be loaded"):
        load_backbone(directory)


@pytest.mark.parametrize("model_type", ["bert", "detr", "timesformer", "vivit", "blip", "home-made", None])
def test_pin_weights_rejects_unsupported_model_type(tmp_path, model_type):
    frames = {"num_frames": 32} if model_type == "vivit" else {}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type} | frames))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(QharError, match=rf"model_type is {model_type!r}.*timm.*SigLIP.*VideoMAE"):
        DeepDescriptor(str(tmp_path)).pin_weights()


@pytest.mark.parametrize(("parameters", "side"), [({}, 384), ({"native": False}, 224)])
def test_deep_descriptor_crops_at_the_backbone_input_size(save_checkpoint, parameters, side):
    requested_sizes = []

    def get_crops(size, step):
        requested_sizes.append(size)
        return make_images(2, size)

    person = SimpleNamespace(crops=get_crops, settings=SimpleNamespace(rate=5), present=np.ones(3))
    assert DeepDescriptor(save_checkpoint(build_convnext)[0], **parameters).describe(person).shape == (3, 8)
    assert requested_sizes == [side]


def build_pooled_vit():
    return (
        transformers.ViTModel(transformers.ViTConfig(**VISION_CONFIG)),
        transformers.ViTImageProcessor(**RESIZE_OPTIONS),
        None,
    )


@pytest.mark.parametrize(
    ("build_model", "side"), [(build_convnext, 224), (build_pooled_vit, 32), (build_swin, 32)]
)
def test_format_1_backbone_keeps_pooled_output_input_size_and_bilinear_resize(
    save_checkpoint, build_model, side
):
    directory, _ = save_checkpoint(build_model)
    resized = np.stack([cv2.resize(image, (side, side)) for image in make_images(2)])
    scaled = torch.tensor((resized / 255 - NORMALIZATION["image_mean"]) / NORMALIZATION["image_std"]).float()
    expected = (
        transformers.AutoModel.from_pretrained(directory)(scaled.permute(0, 3, 1, 2))
        .pooler_output.detach()
        .numpy()
    )
    assert DeepDescriptor(**_build_deep_parameters(directory, maps=False)).network(
        make_images(2)
    ) == pytest.approx(expected, abs=1e-5)

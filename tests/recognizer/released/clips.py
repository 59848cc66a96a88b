"""The generated clips and backbone of the pinned models. Frames are lossless, so no codec affects them."""

from pathlib import Path

import cv2
import numpy as np

from qhar.data import Clip
from qhar.data.synthetic import render_scene

BACKBONE = "local-dir:backbone"
# For each kind of clip, the transformations of its frames or joints that an input check should detect.
CORRUPTIONS = {
    "video": {"empty": lambda frames: np.full_like(frames, 128)},
    "skeleton": {
        "static": lambda joints: joints[[0] * len(joints)],
        "inverted": lambda joints: joints * [1, -1, -1],
        "mirrored": lambda joints: joints * [-1, 1, 1],
        "permuted": lambda joints: np.roll(joints, 7, axis=1),
    },
}


def make_clip(kind, activity, person, corruption=None, **clip_fields):
    """Return a "video", "pair", "skeleton" or "both" clip, written once under the working directory."""
    directory = Path(f"{kind}-{activity}-{person}-{corruption}").absolute()
    video = None if kind == "skeleton" else directory / "frames"
    skeleton = directory / "joints.npy" if kind in ("skeleton", "both") else None
    if not directory.exists():
        directory.mkdir()
        corrupt = CORRUPTIONS[kind][corruption] if corruption else np.asarray
        scene = render_scene(activity, person, rate=30, seconds=0.8, size=(160, 120))
        frames = scene.frames
        if kind == "pair":
            other = render_scene("drink", person + 1, rate=30, seconds=0.8, size=(160, 120)).frames
            frames = np.concatenate([frames[:, :, 25:-25], other[:, :, -25:24:-1]], axis=2)
        if video:
            video.mkdir()
            for index, image in enumerate(corrupt(frames)):
                cv2.imwrite(str(video / f"{index}.png"), image[..., ::-1])
        if skeleton:
            np.save(skeleton, corrupt(scene.joints[..., :2] if kind == "both" else scene.joints))
    return Clip(video, skeleton, skeleton_layout="qhar23" if kind == "skeleton" else None, **clip_fields)


def write_backbone():
    """Write a tiny network with weights from NumPy's seeded generator, independent of torch's version."""
    import timm
    import torch

    rng = np.random.default_rng(0)
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    with torch.no_grad():
        for name, weight in sorted(network.named_parameters()):
            if weight.ndim > 1:
                weight.copy_(torch.tensor(rng.normal(0, (2 / weight[0].numel()) ** 0.5, weight.shape)))
            else:
                weight.fill_(name.endswith("weight"))
    timm.models._hub.save_for_hf(network, Path("backbone"), safe_serialization=True)

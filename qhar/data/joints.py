"""Skeleton layouts: the joint names and bones of each supported joint order."""

import itertools
from dataclasses import dataclass

import numpy as np

from qhar.errors import InputError


@dataclass(frozen=True)
class Layout:
    """A joint order and its bones.

    Left and right are the person's own, and a name means the same joint in every layout.

    Attributes:
        joints: The joint names, in array order.
        bones: Pairs of joint indices, which form a connected graph.
    """

    joints: tuple[str, ...]
    bones: tuple[tuple[int, int], ...]


def _expand_sides(text: str) -> list[str]:
    """Replace `<` by `left_` and `>` by `right_`. Text with `*` gives a left copy, then a right copy."""
    variants = [text.replace("*", side) for side in "<>"] if "*" in text else [text]
    return [variant.replace("<", "left_").replace(">", "right_") for variant in variants]


def _parse_layout(joints: str, chains: str) -> Layout:
    """Parse space-separated `joints` and comma-separated bone `chains`, in `_expand_sides` notation.

    A chain is a sequence of joint names, in which each consecutive pair is a bone.
    """
    names = tuple(name for word in joints.split() for name in _expand_sides(word))
    paths = [map(names.index, path.split()) for chain in chains.split(",") for path in _expand_sides(chain)]
    return Layout(names, tuple(bone for path in paths for bone in itertools.pairwise(path)))


_TRUNK = "<shoulder >shoulder, <hip >hip, *shoulder *hip *knee *ankle, *shoulder *elbow *wrist"
_FACE = "nose *eye *ear *shoulder"
_KINECT_LIMBS = "neck *shoulder *elbow *wrist *hand, pelvis *hip *knee *ankle *toe"
_KINECT_BONES = f"pelvis spine neck head, {_KINECT_LIMBS}"
_KINECT_JOINTS = (
    "<shoulder <elbow <wrist <hand >shoulder >elbow >wrist >hand"
    " <hip <knee <ankle <toe >hip >knee >ankle >toe"
)
_OPENPOSE_ARMS = "nose neck >shoulder >elbow >wrist <shoulder <elbow <wrist"
_OPENPOSE_LEGS = ">hip >knee >ankle <hip <knee <ankle >eye <eye >ear <ear"
_OPENPOSE_BONES = "neck nose, nose *eye *ear, neck *shoulder *elbow *wrist, *hip *knee *ankle"

LAYOUTS: dict[str, Layout] = {
    # This package's own layout, of 23 joints. The others are those of sensors, data sets and estimators.
    "qhar23": _parse_layout(
        "nose *eye *ear *shoulder *elbow *wrist *hand *hip *knee *ankle *heel *toe",
        f"{_FACE}, {_TRUNK}, *wrist *hand, *ankle *heel *toe",
    ),
    "kinect-v1": _parse_layout(f"pelvis spine neck head {_KINECT_JOINTS}", _KINECT_BONES),
    "kinect-v2": _parse_layout(
        f"pelvis spine upper_neck head {_KINECT_JOINTS} neck <fingertip <thumb >fingertip >thumb",
        f"pelvis spine neck upper_neck head, {_KINECT_LIMBS}, *hand *fingertip, *wrist *thumb",
    ),
    "msr-action3d": _parse_layout(
        "*shoulder neck spine *hip pelvis *elbow *wrist *hand *knee *ankle *toe head", _KINECT_BONES
    ),
    "utd-mhad": _parse_layout(f"head neck spine pelvis {_KINECT_JOINTS}", _KINECT_BONES),
    "coco-17": _parse_layout(
        "nose *eye *ear *shoulder *elbow *wrist *hip *knee *ankle", f"{_FACE}, {_TRUNK}"
    ),
    "blazepose-33": _parse_layout(
        "nose <inner_eye <eye <outer_eye >inner_eye >eye >outer_eye *ear *mouth *shoulder *elbow *wrist"
        " *little_finger *index_finger *thumb *hip *knee *ankle *heel *toe",
        f"nose *inner_eye *eye *outer_eye *ear *shoulder, nose *mouth, {_TRUNK}, *wrist *little_finger,"
        " *wrist *index_finger, *wrist *thumb, *ankle *heel *toe",
    ),
    "openpose-25": _parse_layout(
        f"{_OPENPOSE_ARMS} pelvis {_OPENPOSE_LEGS} <toe <little_toe <heel >toe >little_toe >heel",
        f"{_OPENPOSE_BONES}, neck pelvis, pelvis *hip, *ankle *toe *little_toe, *ankle *heel",
    ),
    "openpose-18": _parse_layout(f"{_OPENPOSE_ARMS} {_OPENPOSE_LEGS}", f"{_OPENPOSE_BONES}, neck *hip"),
}
"""The layouts by name, as accepted by `skeleton_layout` and `Skeleton.layout`."""

# BlazePose has no palm: a hand is midway between the knuckles of the index and little fingers.
_BLAZEPOSE_INDICES = [
    [LAYOUTS["blazepose-33"].joints.index(name.replace("hand", finger)) for name in LAYOUTS["qhar23"].joints]
    for finger in ("index_finger", "little_finger")
]


def convert_blazepose_joints(joints: np.ndarray) -> np.ndarray:
    """Convert BlazePose's joints (..., 33, D) to the layout `qhar23` (..., 23, D)."""
    if joints.ndim < 2 or joints.shape[-2] != 33:
        raise InputError(f"BlazePose joints must have the shape (..., 33, D); got {joints.shape}.")
    first, second = _BLAZEPOSE_INDICES
    return (joints[..., first, :] + joints[..., second, :]) / 2


def get_layout(name: str) -> Layout:
    """Return `LAYOUTS[name]`, or raise `InputError` with the valid names."""
    if name not in LAYOUTS:
        raise InputError(f"There is no skeleton layout {name!r}; choose from {', '.join(LAYOUTS)}.")
    return LAYOUTS[name]

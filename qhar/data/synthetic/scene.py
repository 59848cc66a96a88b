"""Rendering of one synthetic clip, with ground-truth joints and masks.

An `Activity` names a motion and gives the polygons (`outlines`) of a held object. A motion maps times to a
pose: limb targets, the object's `tilt` and the distance walked, `travel`. `compute_joints` solves a pose for
joint positions by name, for a figure of reference height 1.75 m that is scaled to its `Appearance`.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from qhar.data.synthetic import rasterization
from qhar.data.synthetic.activities import ACTIVITIES, MOTIONS, Activity
from qhar.data.synthetic.body import Appearance, Joints, compute_joints, sample_color, stack_joints
from qhar.errors import InputError

_CAMERA_PITCH_RADIANS = np.radians(8)


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A rendered clip and its ground truth.

    Attributes:
        frames: RGB, uint8 of shape (frames, height, width, 3).
        rate: Frames per second.
        joints: Metres, float32 (frames, 23, 3), in this package's joint order `qhar23`: x right, y down,
            z away.
        joints_2d: The same joints in pixels, float32 (frames, 23, 2).
        person_mask: The person's visible pixels, bool (frames, height, width).
        object_mask: The object's visible pixels, bool (frames, height, width).
    """

    frames: np.ndarray
    rate: float
    joints: np.ndarray
    joints_2d: np.ndarray
    person_mask: np.ndarray
    object_mask: np.ndarray

    def __repr__(self) -> str:
        frame_count, height, width, _ = self.frames.shape
        return f"Scene({frame_count} frames of {width}x{height} at {self.rate:g} fps)"


def get_activity(name: str) -> Activity:
    """Return `ACTIVITIES[name]`, or raise `InputError` with the valid names."""
    if name not in ACTIVITIES:
        raise InputError(f"There is no synthetic activity {name!r}; choose from {', '.join(ACTIVITIES)}.")
    return ACTIVITIES[name]


def _make_rng(seed: int, person: int, stream_name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(f"{seed} {person} {stream_name}".encode()))


def _make_camera_matrix(yaw: float) -> np.ndarray:
    """Return the 3×3 matrix from figure to camera axes. `yaw` 0 faces the camera, and π/2 faces right."""
    yaw_matrix = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, -1, 0], [np.sin(yaw), 0, -np.cos(yaw)]])
    cos, sin = np.cos(_CAMERA_PITCH_RADIANS), np.sin(_CAMERA_PITCH_RADIANS)
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ yaw_matrix


def render_scene(
    activity: str,
    person: int = 0,
    *,
    seed: int = 0,
    seconds: float = 2.0,
    rate: float = 20.0,
    size: tuple[int, int] = (240, 180),
) -> Scene:
    """Render one clip of a synthetic person performing an activity.

    For one `seed`, a person's appearance is constant, and activities that share a motion have identical
    joints. The background and the object's colour vary by clip. In a long clip, a walker leaves the frame.

    Args:
        activity: A key of `ACTIVITIES`.
        person: The person's index, which selects their appearance, speed and position.
        seed: Seed of all random choices.
        seconds: Duration of the clip.
        rate: Frames per second.
        size: Frame (width, height) in pixels.

    Returns:
        The frames, with their joints and masks.

    Raises:
        InputError: If `activity` is unknown.
    """
    spec = get_activity(activity)
    appearance = Appearance.sample_random(_make_rng(seed, person, "person"))
    # The underscore separates a motion's random stream from that of the activity with the same name.
    motion_rng, scene_rng = _make_rng(seed, person, f"_{spec.motion}"), _make_rng(seed, person, activity)

    time = np.arange(max(1, round(seconds * rate))) / rate
    pose = MOTIONS[spec.motion](time * motion_rng.uniform(0.85, 1.2) + motion_rng.uniform(-0.15, 0.15))
    yaw = np.radians(spec.yaw_degrees + motion_rng.uniform(-10, 10))
    joints = {
        name: joint @ _make_camera_matrix(yaw).T
        for name, joint in compute_joints(pose, appearance, len(time)).items()
    }
    # Postural sway: the figure rotates about its feet, by a centimetre or two at the head.
    angles = 0.009 * np.sin(np.outer(time, (3.1, 4.7)) + motion_rng.uniform(0, 2 * np.pi, 2))
    sway = Rotation.from_euler("zx", angles)
    joints = {name: sway.apply(joint) for name, joint in joints.items()}

    width, height = size
    scale = height * motion_rng.uniform(0.33, 0.375)
    max_offset = 0.03 if np.any(pose.travel) else 0.14
    origin = (
        width * (0.5 + motion_rng.uniform(-max_offset, max_offset)),
        height * motion_rng.uniform(0.88, 0.92),
        0,
    )
    pixels = {name: joint * scale + origin for name, joint in joints.items()}

    shapes = _build_object_shapes(spec, pixels, np.asarray(pose.tilt), scale, scene_rng)
    shapes += rasterization.build_figure_shapes(pixels, appearance, scale * appearance.height / 1.75)
    frames, masks = rasterization.render_frames(
        rasterization.render_background(scene_rng, width, height), shapes, scene_rng
    )
    return Scene(
        frames=frames,
        rate=rate,
        joints=stack_joints(joints) + np.array([0, 1, 4], np.float32),  # the camera is 1 m up and 4 m away
        joints_2d=stack_joints(pixels)[..., :2].copy(),
        person_mask=masks == rasterization.PERSON_ID,
        object_mask=masks == rasterization.OBJECT_ID,
    )


def _build_object_shapes(
    activity: Activity, pixels: Joints, tilt: np.ndarray, scale: float, rng: np.random.Generator
) -> list[rasterization.Shape]:
    """Return the object's polygons, which follow the grip and are rotated by `tilt` radians."""
    grip = (pixels["right_hand"] + pixels["left_hand" if activity.two_handed else "right_hand"]) / 2
    x_sign = np.sign(activity.yaw_degrees)
    color = sample_color(rng, rng.uniform(0.7, 0.95), rng.uniform(0.7, 0.95))
    size = scale * rng.uniform(0.92, 1.08)
    shapes = []
    for index, outline in enumerate(activity.outlines):
        rotated = size * (outline @ [1, 1j]) * np.exp(1j * tilt)[..., None]
        corners = grip[:, None, :2] + np.stack([x_sign * rotated.real, -rotated.imag], axis=-1)
        shapes.append(rasterization.Shape(corners, grip[:, 2], color * 0.8**index, rasterization.OBJECT_ID))
    return shapes

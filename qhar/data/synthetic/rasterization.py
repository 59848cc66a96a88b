"""Rasterisation of the background, the figure and its object as convex polygons, with segmentation masks.

`Joints` maps joint names to positions (frames, 3). An `Appearance` holds a figure's colours, and its `girth`
relative to the average.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from qhar.data.synthetic.body import SIDES, Appearance, Joints, sample_color

PERSON_ID, OBJECT_ID = 1, 2
_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions as fixed-point numbers


class Shape(NamedTuple):
    """A moving convex polygon.

    Attributes:
        outline: Corners in pixels, of shape (frames, corners, 2).
        depth: Distance from the camera, of shape (frames,), which sets the drawing order.
        color: RGB, of shape (3,).
        mask_id: `PERSON_ID` or `OBJECT_ID`.
    """

    outline: np.ndarray
    depth: np.ndarray
    color: np.ndarray
    mask_id: int = PERSON_ID


def _make_capsule(a: np.ndarray, b: np.ndarray, radius_a: float, radius_b: float) -> np.ndarray:
    """Return the convex hull (frames, 16, 2) of two circles, centred on `a` and `b`, each (frames, 3)."""
    heading = np.arctan2(b[:, 1] - a[:, 1], b[:, 0] - a[:, 0])[:, None] + np.linspace(-1, 1, 8) * np.pi / 2
    arc = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
    return np.concatenate([b[:, None, :2] + radius_b * arc, a[:, None, :2] - radius_a * arc], axis=1)


def build_figure_shapes(joints: Joints, appearance: Appearance, scale: float) -> list[Shape]:
    """Return a figure's polygons. `joints` are in pixels with depth last; `scale` is pixels per metre."""
    shapes = []

    def add_capsule(
        a: np.ndarray, b: np.ndarray, radii: Sequence[float], color: np.ndarray, depth: np.ndarray
    ) -> None:
        shapes.append(Shape(_make_capsule(a, b, scale * radii[0], scale * radii[1]), depth, color))

    girth, head = appearance.girth, joints["head"]
    neck, pelvis = ((joints[f"left_{name}"] + joints[f"right_{name}"]) / 2 for name in ("shoulder", "hip"))
    trunk_depth, spine = (neck[:, 2] + pelvis[:, 2]) / 2, neck - pelvis
    shoulder_half_width = np.abs(joints["left_shoulder"] - neck)[:, 0].mean() / scale
    chest_radius = 0.095 * girth + 0.36 * shoulder_half_width
    for side in SIDES:
        hip, knee, ankle, heel, toe = (joints[f"{side}_{n}"] for n in ("hip", "knee", "ankle", "heel", "toe"))
        leg_depth = trunk_depth + scale + (hip[:, 2] - pelvis[:, 2])
        shade = 1.0 if leg_depth.mean() < trunk_depth.mean() + scale else 0.85
        add_capsule(heel, toe, (0.045, 0.035), appearance.trousers * 0.45, leg_depth)
        add_capsule(knee, ankle, (0.062 * girth, 0.046), appearance.trousers * shade, leg_depth)
        add_capsule(hip, knee, (0.085 * girth, 0.062 * girth), appearance.trousers * shade, leg_depth)
    add_capsule(neck, head, (0.045, 0.045), appearance.skin * 0.85, trunk_depth)
    add_capsule(
        pelvis + 0.12 * spine,
        neck - 0.16 * spine,
        (0.92 * chest_radius, chest_radius),
        appearance.shirt,
        trunk_depth,
    )

    face = joints["nose"] - head
    add_capsule(
        head - 0.16 * face + 0.06 * spine, head - 0.2 * face, (0.105, 0.1), appearance.hair, trunk_depth
    )
    add_capsule(
        head + 0.1 * face - 0.01 * spine,
        head + 0.22 * face - 0.07 * spine,
        (0.085, 0.07),
        appearance.skin,
        trunk_depth,
    )
    add_capsule(head + 0.5 * face, joints["nose"], (0.03, 0.01), appearance.skin, trunk_depth)
    for side in SIDES:
        eye = 0.85 * joints[f"{side}_eye"] + 0.15 * head - 0.03 * spine
        if (eye[:, 2] < head[:, 2]).all():
            add_capsule(eye, eye, (0.004, 0.004), np.array([40, 30, 30]), trunk_depth)

    for side in SIDES:
        shoulder, elbow, wrist, hand = (joints[f"{side}_{n}"] for n in ("shoulder", "elbow", "wrist", "hand"))
        sleeve = 0.9 * appearance.shirt
        forearm_depth = (elbow[:, 2] + hand[:, 2]) / 2 - 0.04 * scale
        add_capsule(
            wrist, hand, (0.032, 0.038), appearance.skin, np.minimum(forearm_depth, hand[:, 2] - 0.04 * scale)
        )
        add_capsule(
            elbow,
            wrist,
            (0.043 * girth, 0.032),
            sleeve if appearance.long_sleeves else appearance.skin,
            forearm_depth,
        )
        add_capsule(shoulder, elbow, (0.055 * girth, 0.046 * girth), sleeve, elbow[:, 2] - 0.12 * scale)
    return shapes


def _fill_polygon(image: np.ndarray, outline: np.ndarray, color: np.ndarray) -> None:
    cv2.fillConvexPoly(image, _to_fixed_point(outline), color.tolist(), cv2.LINE_AA, _FRACTION_BITS)


def _to_fixed_point(outline: np.ndarray) -> np.ndarray:
    return np.round(outline * 2**_FRACTION_BITS).astype(np.int32)


def render_background(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Return a textured wall with pictures above a wooden floor, as uint8 RGB (height, width, 3)."""

    def fill_rectangle(left: float, top: float, right: float, bottom: float, color: np.ndarray) -> None:
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        _fill_polygon(image, corners * (width, height), color)

    wall = sample_color(rng, rng.uniform(0.05, 0.16), rng.uniform(0.82, 0.95))
    horizon = rng.uniform(0.66, 0.76)
    image = np.full((height, width, 3), wall, dtype=np.uint8)
    wood = np.array([200, 176, 146]) * rng.uniform(0.85, 1.05) + rng.uniform(-6, 6, 3)
    for board in np.arange(-0.2, 1.2, 0.07):
        far, near = np.array([board, board + 0.07]), 1.9 * (np.array([board + 0.07, board]) - 0.5) + 0.5
        corners = np.stack([np.concatenate([far, near]), [horizon, horizon, 1, 1]], axis=1)
        _fill_polygon(image, corners * (width, height), wood * rng.uniform(0.93, 1.05))
    fill_rectangle(0, horizon - 0.03, 1, horizon, wall * 0.8)
    for left in rng.choice([0.04, 0.28, 0.52, 0.76], size=2, replace=False) + rng.uniform(0, 0.04, 2):
        top, right, bottom = rng.uniform(0.08, 0.2), left + rng.uniform(0.11, 0.18), rng.uniform(0.34, 0.48)
        fill_rectangle(left, top, right, bottom, wall * 0.68)
        fill_rectangle(left + 0.01, top + 0.013, right - 0.01, bottom - 0.013, sample_color(rng, 0.2, 0.95))
        fill_rectangle(
            left + 0.01, 0.4 * top + 0.6 * bottom, right - 0.01, bottom - 0.013, sample_color(rng, 0.25, 0.78)
        )

    def sample_smooth_noise(grid_size: int) -> np.ndarray:
        return cv2.resize(
            rng.normal(size=(grid_size, grid_size)), (width, height), interpolation=cv2.INTER_CUBIC
        )

    light = (
        1 + 0.03 * sample_smooth_noise(3) + 0.008 * sample_smooth_noise(16) + 0.012 * sample_smooth_noise(70)
    )
    return np.clip(image * light[..., None], 0, 255).astype(np.uint8)


def render_frames(
    background: np.ndarray, shapes: list[Shape], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `shapes` from far to near (the painter's algorithm) over `background`, and add sensor noise.

    Returns:
        Frames (frames, height, width, 3), and each pixel's `mask_id` or 0 (frames, height, width), as uint8.
    """
    order = np.argsort([-shape.depth for shape in shapes], axis=0, kind="stable").T
    frames = np.repeat(background[None], len(order), axis=0)
    masks = np.zeros(frames.shape[:3], dtype=np.uint8)
    outlines = [_to_fixed_point(shape.outline) for shape in shapes]
    colors = [shape.color.tolist() for shape in shapes]
    noise = rng.normal(0, 1.5, 2 * background.size).round().astype(np.int16)
    for frame_index, (frame, mask) in enumerate(zip(frames, masks, strict=True)):
        for index in order[frame_index]:
            cv2.fillConvexPoly(
                frame, outlines[index][frame_index], colors[index], cv2.LINE_AA, _FRACTION_BITS
            )
            cv2.fillConvexPoly(
                mask, outlines[index][frame_index], shapes[index].mask_id, cv2.LINE_8, _FRACTION_BITS
            )
        frame_noise = noise[rng.integers(background.size) :][: background.size].reshape(background.shape)
        cv2.add(frame, frame_noise, dst=frame, dtype=cv2.CV_8U)
    return frames, masks

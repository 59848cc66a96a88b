"""The synthetic activities: a periodic motion, as a function from time to `Pose`, and a held object.

A `Pose` holds target positions in metres (x to the figure's left, y up, z ahead), the trunk's forward `lean`
and the object's backward `tilt` in radians, and `travel`, the distance walked. `stack_xyz` builds a position.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qhar.data.synthetic.body import Pose, stack_xyz


def _compute_raised_cosine(time: np.ndarray, period: float) -> np.ndarray:
    """Return a raised cosine that goes from 0 to 1 and back in each `period`."""
    return (1 - np.cos(2 * np.pi * time / period)) / 2


def _animate_drink(time: np.ndarray) -> Pose:
    raised = np.minimum(1.15 * _compute_raised_cosine(time, 2.0), 1)
    wrist = stack_xyz(-0.27 + 0.17 * raised, 1.06 + 0.42 * raised, 0.4 - 0.18 * raised)
    return Pose(right_wrist=wrist, tilt=0.8 * raised**3)


def _animate_wave(time: np.ndarray) -> Pose:
    swing = np.sin(2 * np.pi * time / 0.8)
    return Pose(right_wrist=stack_xyz(-0.45 + 0.15 * swing, 1.66 + 0.06 * swing, 0.1), tilt=0.5 * swing)


def _animate_carry(time: np.ndarray) -> Pose:
    phase = 2 * np.pi * time / 1.1
    stride, lift = 0.25 * np.sin(phase), 0.1 * np.cos(phase)
    bob = 0.012 * np.cos(2 * phase)
    return Pose(
        right_wrist=stack_xyz(-0.2, 1.06 + bob, 0.3),
        left_wrist=stack_xyz(0.2, 1.06 + bob, 0.3),
        right_ankle=stack_xyz(-0.1, 0.08 + np.maximum(lift, 0), stride),
        left_ankle=stack_xyz(0.1, 0.08 + np.maximum(-lift, 0), -stride),
        pelvis=stack_xyz(0, 0.91 + bob, 0),
        travel=0.95 * (time - time.mean()),
    )


def _animate_sweep(time: np.ndarray) -> Pose:
    stroke = np.sin(2 * np.pi * time / 1.0)
    return Pose(
        right_wrist=stack_xyz(-0.08, 0.92 + 0.02 * stroke, 0.36 + 0.12 * stroke),
        left_wrist=stack_xyz(0.02, 1.18, 0.28 + 0.03 * stroke),
        right_ankle=stack_xyz(-0.14, 0.08, -0.16),
        left_ankle=stack_xyz(0.14, 0.08, 0.16),
        pelvis=stack_xyz(0, 0.905, -0.04),
        lean=0.26 + 0.05 * stroke,
        tilt=0.36 + 0.3 * stroke,
    )


def _animate_lift(time: np.ndarray) -> Pose:
    crouch = _compute_raised_cosine(time, 2.0)
    height, forward = 1.1 - 0.74 * crouch, 0.3 + 0.1 * crouch
    return Pose(
        right_wrist=stack_xyz(-0.15, height, forward),
        left_wrist=stack_xyz(0.15, height, forward),
        pelvis=stack_xyz(0, 0.935 - 0.4 * crouch, -0.2 * crouch),
        lean=0.95 * crouch,
    )


def _animate_show(time: np.ndarray) -> Pose:
    angle = 1.25 * _compute_raised_cosine(time, 1.4) - 0.75
    return Pose(right_wrist=stack_xyz(-0.18 - 0.5 * np.cos(angle), 1.4 + 0.5 * np.sin(angle), 0.12))


MOTIONS: dict[str, Callable[[np.ndarray], Pose]] = {
    "carry": _animate_carry,
    "drink": _animate_drink,
    "lift": _animate_lift,
    "show": _animate_show,
    "sweep": _animate_sweep,
    "wave": _animate_wave,
}
"""Functions from times in seconds, of shape (frames,), to the pose at each."""


def _make_trapezoid(left: float, right: float, bottom: float, top: float, flare: float = 0.0) -> np.ndarray:
    return np.array([(left - flare, bottom), (right + flare, bottom), (right, top), (left, top)])


def _make_circle(radius: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    return np.stack([x + radius * np.cos(angles), y + radius * np.sin(angles)], axis=1)


class Activity(NamedTuple):
    """A motion and a held object.

    Attributes:
        motion: A key of `MOTIONS`.
        outlines: The object, as convex polygons (corners, 2) in metres from the grip: x outwards, y up.
        yaw_degrees: The figure's rotation away from facing the camera.
        two_handed: Whether the grip is between both hands, instead of in the right hand.
    """

    motion: str
    outlines: tuple[np.ndarray, ...]
    yaw_degrees: float
    two_handed: bool = False


ACTIVITIES: dict[str, Activity] = {
    "carry": Activity(
        "carry",
        (_make_trapezoid(-0.14, 0.26, -0.1, 0.22), _make_trapezoid(-0.15, 0.27, 0.16, 0.23)),
        78,
        True,
    ),
    "drink": Activity("drink", (_make_trapezoid(-0.03, 0.11, -0.07, 0.13, flare=-0.02),), 78),
    "lift": Activity("lift", (_make_circle(0.17, 0.05),), 62, True),
    "sweep": Activity(
        "sweep",
        (_make_trapezoid(-0.018, 0.018, -0.7, 0.5), _make_trapezoid(-0.06, 0.06, -0.9, -0.66, 0.08)),
        65,
    ),
    "wave": Activity(
        "wave", (_make_trapezoid(-0.012, 0.012, -0.06, 0.38), _make_trapezoid(0.012, 0.29, 0.17, 0.38)), -12
    ),
    "ball": Activity("show", (_make_circle(0.17, 0.08, 0.1),), -10),
    "cone": Activity("show", (_make_trapezoid(0.07, 0.09, -0.02, 0.42, flare=0.2),), -10),
    "stick": Activity("show", (_make_trapezoid(0.0, 0.1, -0.3, 0.45),), -10),
}
"""The activities by class name."""

MOTION_CLASSES = ("carry", "drink", "lift", "sweep", "wave")
"""Five different motions. `carry` walks; `drink` and `wave` stand still and move one arm."""

OBJECT_CLASSES = ("ball", "cone", "stick")
"""One motion with three objects, which differ in shape and have random colours."""

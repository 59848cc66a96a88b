import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from qhar.data.arrays import Skeleton

# The order of the layout kinect-v1: the spine, then the left and right arms, then the left and right legs.
SPINE = np.array([[0, 1.0, 0], [0, 1.2, 0.02], [0, 1.5, 0], [0, 1.7, 0.05]])
ARM = np.array([[0.2, 1.45, 0], [0.25, 1.15, -0.02], [0.27, 0.9, 0.05], [0.27, 0.82, 0.07]])
LEG = np.array([[0.1, 0.95, 0], [0.12, 0.5, 0.03], [0.12, 0.08, 0], [0.14, 0, 0.12]])
STANDING = np.concatenate([SPINE, ARM, ARM * [-1, 1, 1], LEG, LEG * [-1, 1, 1]])
LIMBS = {"left arm": slice(4, 8), "right arm": slice(8, 12), "kick": slice(12, 16)}


def _make_action(action, seed=0, frames=30, noise=0.0, layout="kinect-v1"):
    rng = np.random.default_rng(seed)
    joints = np.repeat([STANDING * rng.uniform(0.9, 1.1, 3)], frames, axis=0)
    time = np.linspace(0, 1, frames) ** rng.uniform(1, 1.5)
    if action in LIMBS:
        limb = joints[:, LIMBS[action]]
        swing = Rotation.from_rotvec(np.outer(rng.uniform(1, 1.5) * np.sin(np.pi * time), [1, 0, 0]))
        limb[:] = limb[:, :1] + (limb - limb[:, :1]) @ swing.as_matrix()
    elif action == "turn":
        joints = joints @ Rotation.from_rotvec(np.outer(2 * time, [0, 1, 0])).as_matrix()
    elif action in ("advance", "retreat"):
        joints[..., 2] += time[:, None] * (1 if action == "advance" else -1)
    elif action == "lie":
        joints = joints @ Rotation.from_euler("x", np.pi / 2).as_matrix()
    else:
        assert action == "stand"
    heading = Rotation.from_euler("y", rng.uniform(-np.pi, np.pi)).as_matrix()
    return Skeleton(joints @ heading + rng.normal(size=3) + noise * rng.normal(size=joints.shape), layout)


@pytest.fixture(scope="session")
def make_action():
    """A factory of synthetic `Skeleton` clips; `seed` sets the proportions, timing, position and heading."""
    return _make_action

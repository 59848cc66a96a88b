"""Synthetic clips of figures that handle objects, for the demo, the gallery and tests.

They test that the pipeline runs end to end, and are no evidence of accuracy on real video.
"""

import csv
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qhar.data.dataset import Dataset
from qhar.data.loading import load_dataset
from qhar.data.synthetic.activities import ACTIVITIES, MOTION_CLASSES, OBJECT_CLASSES
from qhar.data.synthetic.scene import Scene, get_activity, render_scene
from qhar.data.video.io import write_video
from qhar.files import PathLike, atomic_write

__all__ = ["ACTIVITIES", "MOTION_CLASSES", "OBJECT_CLASSES", "Scene", "make_dataset", "render_scene"]


def make_dataset(
    directory: PathLike,
    *,
    classes: Sequence[str] = MOTION_CLASSES,
    people: int = 6,
    seed: int = 0,
    seconds: float = 2.0,
    size: tuple[int, int] = (240, 180),
    skeletons: bool = True,
) -> Dataset:
    """Render a synthetic data set to disk, and load it.

    Writes `<class>/person<N>.mp4`, a `.npy` skeleton beside it, and `manifest.csv`. The clip of person N,
    counted from 0, is `render_scene(class, N, seed=seed)`.

    Args:
        directory: The output directory, which is created if needed.
        classes: Keys of `ACTIVITIES`.
        people: Number of subjects, each of whom performs each class once.
        seed: Seed of the appearances, motions and backgrounds.
        seconds: Duration of each clip.
        size: Frame (width, height) in pixels.
        skeletons: Whether to write 3-D skeletons, in `qhar23`, this package's order of 23 joints.

    Returns:
        The data set, with `len(classes) * people` clips.

    Raises:
        InputError: If a class is unknown. Nothing is written in that case.
    """
    directory = Path(directory)
    for name in classes:
        get_activity(name)
    rows = [("path", "label", "subject", "skeleton")]
    for name, person in itertools.product(classes, range(people)):
        scene = render_scene(name, person, seed=seed, seconds=seconds, size=size)
        video, skeleton = f"{name}/person{person}.mp4", f"{name}/person{person}.npy"
        write_video(directory / video, scene.frames, scene.rate)
        if skeletons:
            with atomic_write(directory / skeleton) as temporary:
                np.save(temporary, scene.joints)
        rows.append((video, name, f"person{person}", skeleton if skeletons else ""))
    manifest = directory / "manifest.csv"
    with atomic_write(manifest) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return load_dataset(manifest, skeleton_layout="qhar23")

"""Brighten a dark clip, compute its optical flow, and draw the region that the video encoder receives.

Usage: scene.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from qhar.data.synthetic import render_scene
from qhar.features.descriptors.encoder import find_motion_window
from qhar.vision.exposure import brighten_frames
from qhar.vision.scene_motion import compute_scene_overview

FRAME_INDEX = 9

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
dark_frames = render_scene("wave", 1, rate=12.5, size=(320, 192)).frames // 10

frames = brighten_frames(dark_frames)
flow = compute_scene_overview(frames).flow
rows, columns = find_motion_window(flow, frames.shape[1:3])

panels = {
    "As filmed": dark_frames[FRAME_INDEX],
    "Brightened": frames[FRAME_INDEX],
    "The scene's motion": np.linalg.norm(flow, axis=-1).mean(axis=0),
    "The encoder's view": frames[FRAME_INDEX],
}
figure = Figure(figsize=(10, 1.9), layout="constrained")
for axes, (title, image) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    axes.imshow(image, cmap="magma")
    axes.set(title=title, xticks=[], yticks=[])
side = rows.stop - rows.start
axes.add_patch(Rectangle((columns.start, rows.start), side, side, fill=False, color="red"))
figure.savefig(output_directory / "scene.png", dpi=80)

"""Draw the HoG, GIST and optical flow of a synthetic clip. Usage: descriptors.py [OUTPUT_DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np

from qhar.data.synthetic import render_scene
from qhar.report import preview
from qhar.settings import VisionSettings
from qhar.vision.pipeline import track_people

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
settings = VisionSettings()
frames = render_scene("carry", 2, rate=settings.rate).frames
people = track_people(frames, settings)

stage_images = [preview.draw_stages(frames, people, frame_index, settings) for frame_index in (6, 10, 14, 18)]
for name in ("HoG", "GIST", "Flow"):
    preview.save_image(
        output_directory / f"{name.lower()}.png", np.hstack([images[name] for images in stage_images])
    )

lift_frames = render_scene("lift", 0, rate=settings.rate).frames
rows = [(frames, people, 12), (lift_frames, track_people(lift_frames, settings), 6)]
preview.save_image(output_directory / "pipeline.png", preview.draw_stage_grid(rows, settings))

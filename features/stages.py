"""Run each vision stage on a synthetic clip, and draw its output. Usage: stages.py [OUTPUT_DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np

from qhar.data.synthetic import render_scene
from qhar.report import preview
from qhar.vision.camera import estimate_camera_motion
from qhar.vision.denoising import apply_bilateral_filter
from qhar.vision.detection.background import compute_foreground_masks
from qhar.vision.detection.components import group_foreground
from qhar.vision.objects import find_held_object
from qhar.vision.segmentation import OBJECT, PERSON, compute_superpixels, merge_regions, refine_labels
from qhar.vision.tracking.crops import compute_crop_windows, crop_image, crop_mask
from qhar.vision.tracking.tracker import build_tracks

FRAME_INDEX = 12

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
frames = render_scene("carry", 2, rate=12.5, size=(192, 192)).frames
frame = frames[FRAME_INDEX]

foreground_masks = compute_foreground_masks(frames, estimate_camera_motion(frames))
track = build_tracks(frames, group_foreground(foreground_masks))[0]
overlay = np.where(track.masks[::8].any(axis=0)[..., None], frames[::8].min(axis=0), frame // 2 + 128)
preview.save_image(
    output_directory / "tracking.png",
    np.hstack([frame, frame * foreground_masks[FRAME_INDEX, ..., None], overlay]),
)

windows = compute_crop_windows(track)
crops = np.stack([*map(crop_image, frames, windows, strict=True)])
denoised_crops = np.stack([*map(apply_bilateral_filter, crops)])
image = denoised_crops[FRAME_INDEX]
preview.save_image(
    output_directory / "denoising.png",
    np.hstack([preview.resize_to_tile(crops[FRAME_INDEX]), preview.resize_to_tile(image)]),
)

regions = compute_superpixels(image)
merged_regions = merge_regions(image, regions)
body_masks = np.stack([*map(crop_mask, track.masks, windows, strict=True)])
coarse_labels = np.where(find_held_object(denoised_crops, body_masks), OBJECT, body_masks * PERSON)
labels = refine_labels(image, coarse_labels[FRAME_INDEX].astype(np.uint8))
preview.save_image(
    output_directory / "segmentation.png",
    np.hstack(
        [
            preview.draw_regions(image, regions),
            preview.draw_regions(image, merged_regions),
            preview.draw_labels(image, labels),
        ]
    ),
)

print(f"{regions.max() + 1} superpixels merge into {merged_regions.max() + 1}.")
print(f"The person has {np.sum(labels == PERSON)} pixels, and the object {np.sum(labels == OBJECT)}.")

"""The output of `qhar preview`: an image of each stage of the vision pipeline, from tracking to descriptors.

All images are (height, width, 3) uint8 RGB arrays. A tile is the image of one stage at one frame. A label map
has `PERSON`, `OBJECT` (a held object) or 0 for each pixel of a person's crop.

A chunk is a few seconds of one shot. For each of its frames, a `Person` has a denoised crop (`images`), a
label map (`labels`), the crop's square in the frame (`windows`), joints (`poses`) and a visibility flag
(`present`). If nobody `is_detected`, the crops cover the whole frame. HoG is a histogram of oriented
gradients, and GIST is Gabor filter energy on a coarse grid.
"""

import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from qhar.data import as_clips
from qhar.data.joints import LAYOUTS
from qhar.data.paths import VIDEO_SUFFIXES
from qhar.data.video.io import read_frames, write_video
from qhar.errors import InputError, QharWarning
from qhar.features.descriptors import gist, hog
from qhar.features.descriptors.cells import emphasize_silhouette
from qhar.features.descriptors.flow import compute_crop_flow
from qhar.features.extraction.dataset import NO_PERSON_WARNING
from qhar.features.extraction.video import iter_video_chunks
from qhar.files import PathLike, atomic_write
from qhar.settings import VisionSettings
from qhar.vision.person import Person
from qhar.vision.pipeline import MAX_FRAME_SIDE, track_people
from qhar.vision.segmentation import OBJECT, PERSON, compute_superpixels, merge_regions
from qhar.vision.tracking.crops import paste_mask

TILE_PIXELS, BORDER_PIXELS, HEADING_PIXELS = 192, 2, 26
PREVIEW_FRAME_COUNT = 4
PERSON_COLORS, OBJECT_COLOR, WHITE = [(0, 158, 255), (60, 220, 120)], (255, 176, 0), (255, 255, 255)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")

type TrackedFrame = tuple[np.ndarray, list[Person], int]  # a video chunk's frames, its people, a frame index


def save_preview(clip: PathLike, output: PathLike, settings: VisionSettings) -> None:
    """Run the vision pipeline on one video, and save a visualisation of its stages.

    Args:
        clip: The path of the video.
        output: An image file, which gets up to four frames of the first video chunk that has a person; or a
            video file, which gets every frame.
        settings: The settings of the vision pipeline.

    Raises:
        InputError: If `output` has an unsupported suffix, or `clip` is not one readable video.
    """
    output, suffix = Path(output), Path(output).suffix.lower()
    if suffix not in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES):
        raise InputError(f"output must end in .png or .jpg for an image, or .mp4 for a video; got {output}.")
    chunks = _iter_tracked_chunks(Path(clip), settings)
    if suffix in VIDEO_SUFFIXES:
        images = (
            draw_stage_grid([(frames, people, index)], settings)
            for frames, people in chunks
            for index in range(len(frames))
        )
        write_video(output, images, settings.rate)
        return
    first_chunk = next(chunks)
    frames, people = next(
        ((frames, people) for frames, people in chain([first_chunk], chunks) if people[0].is_detected),
        first_chunk,
    )
    if not people[0].is_detected:
        warnings.warn(f"{clip}: {NO_PERSON_WARNING}", QharWarning, stacklevel=2)
    visible = np.flatnonzero(people[0].present)
    midpoints = (np.arange(PREVIEW_FRAME_COUNT) + 0.5) * len(visible) / PREVIEW_FRAME_COUNT
    indices = np.unique(visible[midpoints.astype(int)])
    save_image(output, draw_stage_grid([(frames, people, index) for index in indices], settings))


def save_image(path: Path, image: np.ndarray) -> None:
    """Write `image` to `path` atomically, in the format of its suffix."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, image[..., ::-1])[1].tobytes())


def draw_stage_grid(tracked_frames: list[TrackedFrame], settings: VisionSettings) -> np.ndarray:
    """Draw a grid of tiles, with a row for each of `tracked_frames` and a titled column for each stage."""
    rows = [draw_stages(*tracked_frame, settings) for tracked_frame in tracked_frames]
    columns = []
    for title, first_tile in rows[0].items():
        heading = np.full((HEADING_PIXELS, first_tile.shape[1], 3), 255, np.uint8)
        cv2.putText(
            heading,
            title,
            (2, HEADING_PIXELS - 8),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.55,
            (40, 40, 40),
            1,
            cv2.LINE_AA,
        )
        tiles = [
            cv2.copyMakeBorder(tile, *[BORDER_PIXELS] * 4, cv2.BORDER_CONSTANT, value=WHITE)
            for tile in (heading, *(row[title] for row in rows))
        ]
        columns.append(np.vstack(tiles))
    return np.hstack(columns)


def draw_stages(
    frames: np.ndarray, people: list[Person], frame_index: int, settings: VisionSettings
) -> dict[str, np.ndarray]:
    """Draw a tile for each stage at `frames[frame_index]`, by title.

    The first tile shows all `people`. The others show the crop of the first, most prominent, person.
    """
    crop, label_map = people[0].images[frame_index], people[0].labels[frame_index]
    regions = merge_regions(
        crop,
        compute_superpixels(crop, library=settings.library),
        sigma_space=settings.sigma_space,
        sigma_range=settings.sigma_range,
    )
    n_cells = len(crop) // hog.CELL_PIXELS
    # The fourth power increases the contrast between orientations, for display.
    gist_energy = gist.gist(emphasize_silhouette(crop, label_map > 0, keep_background=True)) ** 4
    # The flow has half the crop's resolution, so the mask is subsampled.
    flow = compute_crop_flow(people[0].images[frame_index : frame_index + 2])[0] * (
        label_map[::2, ::2, None] > 0
    )
    return {
        "Tracks": _letterbox_tile(
            draw_people(frames[frame_index], people, frame_index), TILE_PIXELS * 4 // 3
        ),
        "Bilateral filter": resize_to_tile(crop),
        "Merged superpixels": draw_regions(crop, regions),
        "Watershed": draw_labels(crop, label_map),
        "HoG": draw_orientations(
            hog.hog(emphasize_silhouette(crop, label_map > 0)).reshape(n_cells, n_cells, -1)
        ),
        "GIST": draw_orientations(
            gist_energy.reshape(gist.GRID_SIZE, gist.GRID_SIZE, -1, gist.ORIENTATION_COUNT).sum(2)
        ),
        "Flow": draw_flow(flow),
    }


def draw_people(frame: np.ndarray, people: list[Person], frame_index: int) -> np.ndarray:
    """Return a copy of `frame` with each person's masks, box and skeleton at `frame_index`."""
    image = frame.copy()
    for person, color in zip(people, PERSON_COLORS, strict=False):
        if not (person.is_detected and person.present[frame_index]):
            continue
        for label, mask_color in ((PERSON, color), (OBJECT, OBJECT_COLOR)):
            mask = paste_mask(person.labels[frame_index] == label, person.windows[frame_index], frame.shape)
            _blend_color(image, mask, mask_color)
        cv2.rectangle(image, *person.boxes[frame_index].round().astype(int).reshape(2, 2).tolist(), color, 1)
        if person.settings.pose and np.isfinite(person.poses[frame_index]).all():
            # "qhar23" is the 23-joint layout of `poses`, and its bones are pairs of joint indices.
            bones = person.poses[frame_index, :, :2][np.array(LAYOUTS["qhar23"].bones)]
            cv2.polylines(image, (bones * 16).astype(np.int32), False, WHITE, 1, cv2.LINE_AA, shift=4)
    return image


def draw_regions(crop: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Draw each of `regions`, a (height, width) index map, outlined and in its mean colour in `crop`."""
    sizes = np.bincount(regions.ravel())
    mean_colors = np.stack(
        [np.bincount(regions.ravel(), channel.ravel()) / sizes for channel in cv2.split(crop)], -1
    )
    regions = resize_to_tile(regions)
    tile = mean_colors[regions].astype(np.uint8)
    _blend_color(tile, (regions != np.roll(regions, 1, 0)) | (regions != np.roll(regions, 1, 1)), WHITE)
    return tile


def draw_labels(crop: np.ndarray, label_map: np.ndarray) -> np.ndarray:
    """Draw `crop` with the person and object masks of `label_map` overlaid."""
    image = crop.copy()
    _blend_color(image, label_map == PERSON, PERSON_COLORS[0])
    _blend_color(image, label_map == OBJECT, OBJECT_COLOR)
    return resize_to_tile(image)


def draw_orientations(histograms: np.ndarray) -> np.ndarray:
    """Draw (cells, cells, angles) `histograms`: a line along each bin's edge, brighter for a larger value."""
    n_cells, _, n_angles = histograms.shape
    tile, cell_pixels = np.zeros((TILE_PIXELS, TILE_PIXELS, 3), np.uint8), TILE_PIXELS / n_cells
    intensities = 255 * histograms / (histograms.max() + 1e-9)
    for row, column, angle_index in sorted(
        np.ndindex(histograms.shape), key=lambda index: intensities[index]
    ):
        angle = np.pi * angle_index / n_angles
        offset = 0.46 * cell_pixels * np.array([-np.sin(angle), np.cos(angle)])
        endpoints = (np.array([column, row]) + 0.5) * cell_pixels + [offset, -offset]
        color = [float(intensities[row, column, angle_index])] * 3
        cv2.line(tile, *(endpoints * 16).astype(int).tolist(), color, 1, cv2.LINE_AA, shift=4)
    return tile


def draw_flow(flow: np.ndarray) -> np.ndarray:
    """Draw (height, width, 2) optical `flow`, with direction as hue and speed as brightness."""
    speed, angle = cv2.cartToPolar(*cv2.split(flow), angleInDegrees=True)
    hsv = np.stack([angle / 2, np.full_like(angle, 200), (60 * speed).clip(max=255)], axis=-1)
    return resize_to_tile(cv2.cvtColor(hsv.astype(np.uint8), cv2.COLOR_HSV2RGB))


def resize_to_tile(image: np.ndarray) -> np.ndarray:
    """Resize `image` to a square tile, by nearest-neighbour interpolation."""
    return cv2.resize(image, (TILE_PIXELS, TILE_PIXELS), interpolation=cv2.INTER_NEAREST)


def _iter_tracked_chunks(path: Path, settings: VisionSettings) -> Iterator[tuple[np.ndarray, list[Person]]]:
    """Yield the (frames, height, width, 3) images and the tracked people of each chunk of a video."""
    clips = as_clips(path)
    if len(clips) > 1:
        raise InputError(f"{path} contains {len(clips)} clips; pass the path of one of them.")
    try:
        for chunk in iter_video_chunks(
            read_frames(clips[0], rate=settings.rate, max_side=MAX_FRAME_SIDE), settings
        ):
            yield chunk.images, track_people(chunk.images, settings)
    except InputError as error:
        raise InputError(f"Cannot preview {path}: {error}") from error


def _letterbox_tile(image: np.ndarray, tile_width: int) -> np.ndarray:
    """Resize `image` to fit a tile of `tile_width` pixels, keeping its aspect ratio, and pad with white."""
    scale = min(tile_width / image.shape[1], TILE_PIXELS / image.shape[0])
    height, width = (max(int(side * scale), 1) for side in image.shape[:2])
    resized = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    return cv2.copyMakeBorder(
        resized, 0, TILE_PIXELS - height, 0, tile_width - width, cv2.BORDER_CONSTANT, value=WHITE
    )


def _blend_color(image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int]) -> None:
    """Blend `color` into `image` in place, at 50% opacity, where `mask` is true."""
    image[mask] = 0.5 * image[mask] + 0.5 * np.array(color)

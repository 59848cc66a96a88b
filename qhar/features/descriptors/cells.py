"""Image operations shared by HoG, GIST and optical flow: gradients, and pooling over a grid of cells.

A crop is a small square image around one person. Equation numbers are those of Bukht et al., the paper that
qhar implements.
"""

from functools import cache

import cv2
import numpy as np


def emphasize_silhouette(image: np.ndarray, mask: np.ndarray, *, keep_background: bool = False) -> np.ndarray:
    """Blend a crop with its blurred mask, so that the silhouette is stronger than any edge in clothing.

    Args:
        image: RGB uint8 crop of shape (height, width, 3).
        mask: Boolean foreground mask of shape (height, width).
        keep_background: Whether to keep the background. GIST does, for context such as an oven door; HoG does
            not.

    Returns:
        A float32 greyscale image in [0, 1].
    """
    soft_mask = cv2.GaussianBlur(mask.astype(np.float32), (5, 5), 0.8)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    return 0.6 * soft_mask + 0.4 * (gray if keep_background else gray * soft_mask)


@cache
def compute_cell_weights(pixel_count: int, grid_size: int) -> np.ndarray:
    """Return linear interpolation weights (grid_size, pixel_count) along one axis; each row sums to 1.

    A pixel contributes to its two nearest cells, which makes the pooling tolerant of small shifts.
    """
    positions = (np.arange(pixel_count) + 0.5) * grid_size / pixel_count - 0.5
    weights = np.maximum(0, 1 - np.abs(positions - np.arange(grid_size)[:, None]))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def pool_cells(values: np.ndarray, grid_size: int) -> np.ndarray:
    """Average-pool `values` (height, width, channels) to (grid_size, grid_size, channels), bilinearly."""
    height, width = values.shape[:2]
    rows = compute_cell_weights(height, grid_size) @ values.reshape(height, -1)
    return compute_cell_weights(width, grid_size) @ rows.reshape(grid_size, width, -1)


def compute_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 central differences of `image` along x and along y."""
    return cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1), cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1)


def compute_orientation_histograms(
    x: np.ndarray, y: np.ndarray, *, grid_size: int, bin_count: int, period: float
) -> np.ndarray:
    """Compute magnitude-weighted orientation histograms of a vector field (Eq. 4).

    Args:
        x: The field's horizontal component, of shape (height, width).
        y: Its vertical component.
        grid_size: The number of cells per side.
        bin_count: The number of bins. Bin b is centred on the angle b × period / bin_count, and each vote
            is interpolated between its two nearest bins.
        period: π for unsigned orientations, or 2π for signed ones.

    Returns:
        An array of shape (grid_size, grid_size, bin_count).
    """
    pixel_indices = np.flatnonzero((x != 0) | (y != 0))
    dx, dy = x.ravel()[pixel_indices], y.ravel()[pixel_indices]
    magnitudes, bin_positions = np.hypot(dx, dy), np.arctan2(dy, dx) * (bin_count / period)
    lower_bins = np.floor(bin_positions)
    upper_votes = magnitudes * (bin_positions - lower_bins)
    votes = np.zeros((x.size, bin_count), np.float32)
    votes[pixel_indices, lower_bins.astype(int) % bin_count] = magnitudes - upper_votes
    votes[pixel_indices, (lower_bins.astype(int) + 1) % bin_count] = upper_votes
    return pool_cells(votes.reshape(*x.shape, bin_count), grid_size)


def build_mirror_indices(grid_size: int, channel_indices: np.ndarray) -> np.ndarray:
    """Return the permutation that horizontally flips a flattened (grid_size, grid_size, channels) array.

    `channel_indices` is the permutation that the flip causes among the channels of one cell.
    """
    indices = np.arange(grid_size**2 * len(channel_indices)).reshape(grid_size, grid_size, -1)
    return indices[:, ::-1, channel_indices].ravel()


def normalize_l1_sqrt(values: np.ndarray) -> np.ndarray:
    """Flatten `values` and apply L1-sqrt (Hellinger) normalisation, so that no strong edge dominates."""
    return np.sqrt(values.ravel().clip(min=0) / (values.sum() + 1e-6))

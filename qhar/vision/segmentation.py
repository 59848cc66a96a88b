"""Refinement of a detector's coarse masks along the edges of a person's crop.

Felzenszwalb superpixels are merged by Eq. 2 of the paper. Pixels whose coarse label agrees with their merged
region become the markers of a watershed, which labels the rest. `library` is "opencv" or "scikit-image".

A crop is a small square image around one person, and the coarse masks are approximate labels of its pixels.
Equation numbers are those of Bukht et al., the paper that qhar implements.
"""

import cv2
import numpy as np
import scipy

BACKGROUND, PERSON, OBJECT = 0, 1, 2  # pixel labels
MAX_GROWTH_PIXELS = 3  # beyond the bounding box of the coarse mask
# To be a marker, a pixel must share its coarse label with more than this fraction of its merged region.
MIN_BOUNDARY_AGREEMENT = 0.7  # on the boundary between two coarse labels
MIN_BACKGROUND_AGREEMENT = 0.2  # elsewhere in the coarse background
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compute_superpixels(
    image: np.ndarray, *, scale: float = 40.0, min_size: int = 6, library: str = "opencv"
) -> np.ndarray:
    """Oversegment an image by Felzenszwalb and Huttenlocher's graph-based method.

    Args:
        image: uint8 of shape (height, width, 3).
        scale: The method's k. A larger value gives larger regions.
        min_size: The minimum area of a region, in pixels.
        library: The implementation to use.

    Returns:
        Region indices from 0, of shape (height, width).
    """
    # The bilateral filter has already smoothed the image, so the method's Gaussian blur is disabled.
    if library == "scikit-image":
        from skimage.segmentation import felzenszwalb

        return felzenszwalb(image, scale=scale, sigma=0, min_size=min_size)
    segmenter = cv2.ximgproc.segmentation.createGraphSegmentation(sigma=0.01, k=scale, min_size=min_size)
    return segmenter.processImage(image)


def merge_regions(
    image: np.ndarray,
    regions: np.ndarray,
    *,
    sigma_space: float = 5.0,
    sigma_range: float = 30.0,
    threshold: float = 0.25,
) -> np.ndarray:
    """Merge adjacent regions for which ΔI²/σr² + ΔP²/σd² < `threshold` (Eq. 2).

    ΔI is the distance between their mean colours. ΔP is the distance between their centroids, divided by
    their mean radius, because a distance in pixels would prevent any large regions from merging.

    Args:
        image: uint8 of shape (height, width, n_channels).
        regions: Region indices from 0, of shape (height, width).
        sigma_space: σd.
        sigma_range: σr, in grey levels.
        threshold: The dissimilarity below which two regions merge.

    Returns:
        The merged regions' indices from 0, of shape (height, width).
    """
    areas = np.bincount(regions.ravel())
    pixel_features = [*image.reshape(regions.size, -1).T, *np.indices(regions.shape).reshape(2, -1)]
    means = np.stack([np.bincount(regions.ravel(), values) / areas for values in pixel_features], axis=1)
    # The regions on either side of every horizontal and vertical pixel boundary.
    first = np.concatenate([regions[:, :-1].ravel(), regions[:-1].ravel()])
    second = np.concatenate([regions[:, 1:].ravel(), regions[1:].ravel()])
    first, second = first[first != second], second[first != second]
    squared_differences = (means[first] - means[second]) ** 2
    radii = np.sqrt(areas / np.pi)
    spatial_term = squared_differences[:, -2:].sum(axis=1) / ((radii[first] + radii[second]) / 2) ** 2
    color_term = squared_differences[:, :-2].sum(axis=1)
    is_similar = color_term / sigma_range**2 + spatial_term / sigma_space**2 < threshold
    adjacency = scipy.sparse.coo_array(
        (np.ones(is_similar.sum()), (first[is_similar], second[is_similar])), shape=(len(areas), len(areas))
    )
    return scipy.sparse.csgraph.connected_components(adjacency, directed=False)[1][regions]


def apply_watershed(image: np.ndarray, markers: np.ndarray, *, library: str = "opencv") -> np.ndarray:
    """Label every pixel by a marker-based watershed on the gradient of an RGB `image`.

    `markers` (height, width) holds labels from 0, and -1 for unlabelled pixels. The result is uint8.
    """
    if library == "scikit-image":
        from skimage import filters, segmentation

        gradient = np.linalg.norm([filters.sobel(channel) for channel in cv2.split(image)], axis=0)
        return (segmentation.watershed(gradient, markers + 1).clip(min=1) - 1).astype(np.uint8)
    # OpenCV overwrites the outermost pixels, so both inputs are padded.
    padded = cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    basins = cv2.watershed(
        padded, cv2.copyMakeBorder(markers.astype(np.int32) + 1, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    )
    # It leaves the lines between basins unlabelled. Their pixels join the 4-neighbour closest in colour.
    rows, columns = np.array(np.nonzero(basins[1:-1, 1:-1] < 1)) + 1
    neighbors = rows + np.array([[0], [0], [-1], [1]]), columns + np.array([[-1], [1], [0], [0]])
    distances = np.abs(padded[neighbors].astype(int) - padded[rows, columns]).sum(axis=2)
    closest = np.where(basins[neighbors] > 0, distances, np.inf).argmin(axis=0)
    basins[rows, columns] = basins[neighbors][closest, np.arange(len(rows))]
    return (basins[1:-1, 1:-1].clip(min=1) - 1).astype(np.uint8)


def refine_labels(
    image: np.ndarray, coarse_labels: np.ndarray, *, library: str = "opencv", **merge_options: float
) -> np.ndarray:
    """Move the boundaries of `coarse_labels` onto the edges of `image`.

    Args:
        image: A denoised crop, uint8 RGB of shape (height, width, 3).
        coarse_labels: `BACKGROUND`, `PERSON` or `OBJECT` for each pixel, uint8 of shape (height, width).
        library: The implementation of superpixels and the watershed.
        **merge_options: Keyword arguments of `merge_regions`.

    Returns:
        Refined labels, of the same shape and dtype.
    """
    left, top, width, height = cv2.boundingRect(coarse_labels)
    labels = coarse_labels.copy()
    if min(width, height) < 3:
        return labels
    roi = np.s_[
        max(top - MAX_GROWTH_PIXELS, 0) : top + height + MAX_GROWTH_PIXELS,
        max(left - MAX_GROWTH_PIXELS, 0) : left + width + MAX_GROWTH_PIXELS,
    ]
    image, coarse_labels = np.ascontiguousarray(image[roi]), coarse_labels[roi]
    regions = merge_regions(image, compute_superpixels(image, library=library), **merge_options)
    # The number of pixels with each of the three labels, in each region.
    counts = np.bincount((3 * regions + coarse_labels).ravel(), minlength=3 * (regions.max() + 1)).reshape(
        -1, 3
    )
    agreement = (counts / counts.sum(axis=1, keepdims=True))[regions, coarse_labels]
    is_boundary = cv2.morphologyEx(coarse_labels, cv2.MORPH_GRADIENT, CROSS_KERNEL) > 0
    # A mask's interior is always a marker: a limb of the background's colour is a minority in its region.
    is_marker = np.where(
        is_boundary,
        agreement > MIN_BOUNDARY_AGREEMENT,
        (agreement > MIN_BACKGROUND_AGREEMENT) | (coarse_labels != BACKGROUND),
    )
    labels[roi] = apply_watershed(
        image, np.where(is_marker, coarse_labels.astype(np.int32), -1), library=library
    )
    return labels

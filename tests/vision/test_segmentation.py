import numpy as np
import pytest
from skimage import filters, segmentation
from sklearn.metrics import adjusted_rand_score

from qhar.vision.segmentation import (
    OBJECT,
    PERSON,
    apply_watershed,
    compute_superpixels,
    merge_regions,
    refine_labels,
)


@pytest.fixture
def labeled_image():
    """Return an image of a bar (the person) next to a disc (the object), and its labels."""
    rows, columns = np.indices((64, 64))
    labels = np.zeros((64, 64), np.uint8)
    labels[8:56, 20:32] = PERSON
    labels[np.hypot(rows - 30, columns - 39) < 8] = OBJECT
    colors = np.array([[200, 200, 190], [40, 60, 120], [220, 60, 30]])
    return (colors[labels] + np.random.default_rng(0).integers(-1, 2, (64, 64, 3))).astype(np.uint8), labels


def test_superpixels_match_scikit_image(labeled_image):
    image, _ = labeled_image
    expected = segmentation.felzenszwalb(image, scale=200, sigma=0, min_size=20)
    assert (
        adjusted_rand_score(expected.ravel(), compute_superpixels(image, scale=200, min_size=20).ravel())
        > 0.95
    )


@pytest.mark.parametrize("color_step", [2, 6, 7, 20])
def test_adjacent_regions_merge_iff_equation_2_is_below_threshold(color_step):
    regions = np.repeat([0, 1], 10) * np.ones((10, 1), np.int32)
    image = np.repeat((100 + color_step * regions)[..., None], 3, axis=2).astype(np.uint8)
    dissimilarity = 3 * color_step**2 / 30**2 + (10 / np.sqrt(100 / np.pi)) ** 2 / 5**2
    assert merge_regions(image, regions, threshold=0.25).max() == (dissimilarity >= 0.25)


def test_non_adjacent_regions_do_not_merge():
    regions = np.repeat([0, 1, 2], 4) * np.ones((4, 1), np.int32)
    image = np.repeat(np.uint8([0, 255, 0])[regions][..., None], 3, axis=2)
    assert merge_regions(image, regions).max() == 2


def test_apply_watershed_matches_scikit_image(labeled_image):
    image, labels = labeled_image
    markers = np.full((64, 64), -1)
    markers[2, 2], markers[30, 25], markers[30, 40] = 0, PERSON, OBJECT
    expected = segmentation.watershed(filters.sobel(image.mean(axis=2)), markers + 1) - 1
    actual = apply_watershed(image, markers)
    assert np.mean(actual == expected) > 0.96
    assert np.mean(actual == labels) > 0.97


def test_refinement_moves_coarse_labels_towards_image_edges(labeled_image):
    image, labels = labeled_image
    coarse_labels = np.roll(labels, (1, -1), axis=(0, 1))
    assert (refine_labels(image, coarse_labels) != labels).sum() < 0.7 * (coarse_labels != labels).sum()

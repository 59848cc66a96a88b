import numpy as np
import pytest
from scipy import spatial
from scipy.sparse import csgraph
from scipy.spatial.transform import Rotation

from qhar.data.joints import LAYOUTS
from qhar.features.skeleton import geometry


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_solve_rotation_matches_scipy_and_never_reflects(rng):
    reference = rng.normal(size=(9, 3))
    poses = np.concatenate([rng.normal(size=(10, 9, 3)), [reference * [1, -1, 1]]])
    expected = [Rotation.align_vectors(reference, pose)[0].as_matrix().T for pose in poses]
    np.testing.assert_allclose(geometry.solve_rotation(poses, reference), expected, atol=1e-3)


def test_solve_rotation_is_minimal_for_collinear_joints():
    line = np.array([[1.0, 2, 3], [-1, -2, -3]])
    target = np.array([[3.0, 1, 2], [-3, -1, -2]])
    rotation = Rotation.from_matrix(geometry.solve_rotation(line, target))
    assert rotation.magnitude() == pytest.approx(np.arccos(11 / 14), abs=1e-4)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_align_procrustes_matches_scipy(rng, dimensions):
    shape = rng.normal(size=(12, dimensions))
    rotation = Rotation.from_euler("z", 2).as_matrix()[:dimensions, :dimensions]
    pose = 7 * (shape + 0.2 * rng.normal(size=shape.shape)) @ rotation + 30
    reference, expected, _ = spatial.procrustes(shape, pose)
    np.testing.assert_allclose(geometry.align_procrustes(pose, reference), expected, atol=1e-5)


def test_mean_pose_recovers_a_shape_from_noisy_rotated_copies(rng):
    shape = rng.normal(size=(10, 3))
    copies = (shape + 0.2 * rng.normal(size=(400, 10, 3))) @ Rotation.random(400, rng).as_matrix()
    copies = copies * rng.uniform(0.5, 5, (400, 1, 1)) + rng.normal(size=(400, 1, 3))
    mean = geometry.compute_mean_pose(copies)
    assert spatial.procrustes(shape, mean)[2] < 1e-3 < spatial.procrustes(shape, copies[0])[2]
    assert np.square(mean).sum(axis=1).mean() == pytest.approx(1, abs=1e-4)


def test_euclidean_distances_match_scipy(rng):
    pose = rng.normal(size=(7, 3))
    pairs = np.transpose(np.triu_indices(7, 1))
    np.testing.assert_allclose(
        geometry.compute_euclidean_distances(pose, pairs), spatial.distance.pdist(pose)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_geodesic_distances_match_dijkstra(rng, layout):
    bones = rng.permutation(LAYOUTS[layout].bones)
    lengths = rng.uniform(0.1, 2, (3, len(bones)))
    for body_lengths, actual in zip(
        lengths, geometry.compute_geodesic_distances(lengths, bones), strict=True
    ):
        graph = np.zeros(actual.shape)
        graph[tuple(bones.T)] = body_lengths
        np.testing.assert_allclose(actual, csgraph.dijkstra(graph, directed=False))


def test_relative_angles_equal_the_elbow_flexion():
    flexion = np.linspace(0, np.pi, 7)
    arm = np.zeros((7, 3, 2))
    arm[:, 0, 0] = -3
    arm[:, 2] = 2 * np.stack([np.cos(flexion), np.sin(flexion)], axis=1)
    bones = np.array([[0, 1], [1, 2]])
    angles = geometry.compute_relative_angles(arm, bones, geometry.find_adjacent_bones(bones))
    np.testing.assert_allclose(angles[:, 0], flexion, atol=1e-3)


def test_find_adjacent_bones_returns_bones_that_share_a_joint():
    bones = np.array([[0, 1], [1, 2], [3, 1], [3, 4]])
    assert geometry.find_adjacent_bones(bones).tolist() == [[0, 1], [0, 2], [1, 2], [2, 3]]


def test_infer_bones_recovers_a_random_tree(rng):
    parents = [int(rng.integers(joint)) for joint in range(1, 15)]
    clips = np.zeros((3, 20, 15, 3))
    for joint, parent in enumerate(parents, 1):
        direction = rng.normal(size=(3, 20, 3))
        direction /= np.linalg.norm(direction, axis=2, keepdims=True)
        clips[:, :, joint] = clips[:, :, parent] + rng.uniform(0.5, 2) * direction
    actual = {tuple(bone) for bone in geometry.infer_bones(clips).tolist()}
    assert actual == {(parent, joint) for joint, parent in enumerate(parents, 1)}

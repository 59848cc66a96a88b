"""Procrustes alignment (Eq. 6), geodesic distances (Eq. 7), Euclidean distances and relative angles.

A pose is an array (joints, D), and any leading axes are batch axes. Points are row vectors, so
`pose @ rotation` rotates a pose. Bones and other pairs are integer arrays of shape (count, 2).

D is 2 or 3. Equation numbers are those of Bukht et al., the paper that qhar implements.
"""

import numpy as np
import scipy

EPSILON = 1e-6  # a negligible length, for a body of radius about 1


def compute_norm(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of `vectors` along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def center_poses(poses: np.ndarray) -> np.ndarray:
    """Subtract each pose's centroid."""
    return poses - poses.mean(axis=-2, keepdims=True)


def solve_rotation(poses: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the least-squares rotations (..., D, D) of `poses` onto `reference`, by the Kabsch algorithm."""
    covariance = poses.mT @ reference
    # Collinear joints fit equally well at any twist about their line; this selects the smallest rotation.
    regularization = 10 * EPSILON * np.linalg.norm(covariance, axis=(-2, -1), keepdims=True)
    u, _, vt = np.linalg.svd(
        covariance + regularization * np.eye(covariance.shape[-1], dtype=covariance.dtype)
    )
    u[..., -1] *= np.sign(np.linalg.det(u @ vt))[..., None]  # excludes reflections
    return u @ vt


def align_procrustes(poses: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Translate, rotate and scale each of `poses` onto a centred `reference`, by least squares (Eq. 6)."""
    poses = center_poses(poses)
    rotated = poses @ solve_rotation(poses, reference)
    inner_products = np.einsum("...jd,jd->...", rotated, reference)
    scales = inner_products / (np.einsum("...jd,...jd->...", poses, poses) + EPSILON)
    return rotated * scales[..., None, None]


def compute_mean_pose(poses: np.ndarray, *, iteration_count: int = 8) -> np.ndarray:
    """Return the generalised Procrustes mean of `poses` (n, joints, D), centred and of unit RMS radius."""
    mean = center_poses(poses[center_poses(poses).std(axis=(1, 2)).argmax()])
    for _ in range(iteration_count):
        mean = align_procrustes(poses, mean).mean(axis=0)
        mean /= np.sqrt(np.square(compute_norm(mean)).mean()) + EPSILON
    return mean


def compute_offsets(poses: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the vectors (..., len(pairs), D) from the first joint of each of `pairs` to the second."""
    return poses.take(pairs[:, 1], axis=-2) - poses.take(pairs[:, 0], axis=-2)


def compute_euclidean_distances(poses: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the distances (..., len(pairs)) between the two joints of each of `pairs`."""
    return compute_norm(compute_offsets(poses, pairs))


def compute_directions(poses: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the unit vectors (..., len(pairs), D) along `pairs`, which shrink to zero as two joints meet."""
    offsets = compute_offsets(poses, pairs)
    return offsets / (compute_norm(offsets)[..., None] + 1000 * EPSILON)


def compute_geodesic_distances(bone_lengths: np.ndarray, bones: np.ndarray) -> np.ndarray:
    """Return the shortest-path lengths (n, joints, joints) along `bones` (Eq. 7).

    This is the Bellman-Ford algorithm, vectorised over n bodies.

    Args:
        bone_lengths: Array of shape (n, len(bones)).
        bones: Pairs of joint indices, which must connect every joint.
    """
    joint_count = bones.max() + 1
    distances = np.full((joint_count, joint_count, len(bone_lengths)), np.inf, bone_lengths.dtype)
    distances[np.diag_indices(joint_count)] = 0
    edges = list(zip(bones.tolist(), bone_lengths.T, strict=True))
    for _ in range(joint_count):
        previous = distances.copy()
        for (first, second), lengths in edges:
            np.minimum(distances[first], distances[second] + lengths, out=distances[first])
            np.minimum(distances[second], distances[first] + lengths, out=distances[second])
        if np.array_equal(distances, previous):
            break
        edges.reverse()  # alternating sweeps converge in fewer iterations
    return distances.transpose(2, 0, 1)


def find_adjacent_bones(bones: np.ndarray) -> np.ndarray:
    """Return the pairs of indices into `bones` that share a joint."""
    is_adjacent = (bones[:, None, :, None] == bones[None, :, None, :]).any(axis=(2, 3))
    return np.argwhere(np.triu(is_adjacent, 1))


def compute_relative_angles(poses: np.ndarray, bones: np.ndarray, bone_pairs: np.ndarray) -> np.ndarray:
    """Return the angles (..., len(bone_pairs)) in radians between pairs of `bones`."""
    directions = compute_directions(poses, bones)
    first, second = directions.take(bone_pairs[:, 0], axis=-2), directions.take(bone_pairs[:, 1], axis=-2)
    # Unlike the arc cosine, this is numerically stable for a straight limb.
    return 2 * np.arctan2(compute_norm(first - second), compute_norm(first + second))


def infer_bones(clips: np.ndarray) -> np.ndarray:
    """Return the minimum spanning tree of the joints of `clips` (n, frames, joints, D), as index pairs.

    An edge's cost is the standard deviation of its length within a clip, so rigid edges are selected.
    """
    costs = np.full((clips.shape[2], clips.shape[2]), EPSILON)
    for clip in clips:
        distances = compute_norm(clip[:, :, None] - clip[:, None])
        # Every edge of a static body is rigid; the second term then prefers the short ones.
        costs += distances.std(axis=0) + 0.05 * distances.mean(axis=0)
    return np.transpose(scipy.sparse.csgraph.minimum_spanning_tree(np.triu(costs, 1)).nonzero())

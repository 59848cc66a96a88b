"""Near-duplicate search over signatures of shape (steps, width), without comparing every pair.

A signature summarises a clip with one row per time step: coarse brightness values, or joint coordinates.
Motion is the difference between rows `MOTION_LAG_STEPS` apart. Each motion vector is hashed by the signs of
random projections (SimHash, a locality-sensitive hash). After the hashes are sorted, neighbours vote for a
pair of signatures and a time shift. Only each signature's top candidates are then compared in full.
"""

from collections.abc import Iterator, Sequence

import numpy as np

MOTION_LAG_STEPS = 3
MIN_MOVING_STEPS = 4  # within the overlap
MIN_OVERLAP_STEPS = 30  # a shorter overlap counts only if it is half of the shorter signature
_HASH_COUNT, _HASH_BITS, _NEIGHBOR_COUNT, _MAX_CANDIDATES = 6, 32, 2, 5
_MAX_COMPARED_STEPS = 2000  # bounds memory use
_EPSILON = 1e-30


def find_matching_pairs(signatures: Sequence[np.ndarray], max_mismatch: float) -> list[tuple[int, int]]:
    """Return the index pairs of `signatures` whose `compute_mismatch` is below `max_mismatch`.

    Motion is compared instead of appearance, because all clips from a fixed camera look alike.
    """
    return [
        (a, b)
        for a, b, shift in _iter_candidates(signatures)
        if compute_mismatch(signatures[a], signatures[b], shift) < max_mismatch
    ]


def compute_mismatch(first: np.ndarray, second: np.ndarray, shift: int) -> float:
    """Return the fraction of the motion of `first` that `second` does not explain, in [0, 1].

    `first[t]` is aligned with `second[t + shift]`. The result is a weighted least-squares residual, or 1 if
    the overlap is too short or has too little motion.
    """
    start, stop = max(0, -shift), min(len(first), len(second) - shift)
    if stop - start < max(
        MIN_MOVING_STEPS + MOTION_LAG_STEPS + 2, min(MIN_OVERLAP_STEPS, len(first) / 2, len(second) / 2)
    ):
        return 1.0
    stop = min(stop, start + _MAX_COMPARED_STEPS)
    target = _compute_motion(first[start:stop])[1:-1]
    other = _compute_motion(second[start + shift : stop + shift])
    # Compression noise is spread over the image, while two recordings differ only where there is motion.
    weights = np.hypot(target, other[1:-1])
    weights /= weights.sum(axis=1, keepdims=True) + _EPSILON
    # Regressing on three adjacent steps absorbs a change of scale, and a shift of less than one step.
    adjacent = np.stack([other[:-2], other[1:-1], other[2:]])
    weighted = (weights * adjacent).reshape(3, -1)
    coefficients = np.linalg.lstsq(weighted @ adjacent.reshape(3, -1).T, weighted @ target.ravel())[0]
    residual_energy = (weights * (target - np.tensordot(coefficients, adjacent, 1)) ** 2).sum(axis=1)
    total_energy = (weights * target**2).sum(axis=1)
    if np.count_nonzero(total_energy) < MIN_MOVING_STEPS or coefficients.sum() <= 0:
        return 1.0
    # Steps are weighted by speed instead of energy, or one cut or flash would outweigh the rest.
    return float(
        np.average(np.minimum(residual_energy / (total_energy + _EPSILON), 1), weights=np.sqrt(total_energy))
    )


def _compute_motion(signature: np.ndarray) -> np.ndarray:
    return np.subtract(signature[MOTION_LAG_STEPS:], signature[:-MOTION_LAG_STEPS], dtype=float)


def _hash_motion(signatures: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the signature index (n,), step (n,) and hashes (n, `_HASH_COUNT`) of each step with motion."""
    projections = np.random.default_rng(0).normal(size=(signatures[0].shape[1], _HASH_COUNT * _HASH_BITS))
    signature_indices, steps, hashes = [], [], []
    for index, motion in enumerate(map(_compute_motion, signatures)):
        moving = np.flatnonzero(motion.any(axis=1))
        signature_indices.append(np.full(len(moving), index))
        steps.append(moving)
        hashes.append(np.packbits(motion[moving] @ projections > 0, axis=1).view(f">u{_HASH_BITS // 8}"))
    return np.concatenate(signature_indices), np.concatenate(steps), np.concatenate(hashes)


def _iter_candidates(signatures: Sequence[np.ndarray]) -> Iterator[tuple[int, int, int]]:
    """Yield (first index, second index, shift) in order of votes, with one shift per pair.

    A pair is skipped once both of its signatures have `_MAX_CANDIDATES` candidates.
    """
    signature_indices, steps, hashes = _hash_motion(signatures)
    max_length = max(map(len, signatures))
    shape = (len(signatures), len(signatures), 2 * max_length)
    vote_keys = []
    for column in hashes.T:
        order = np.argsort(column, kind="stable")
        for distance in range(1, _NEIGHBOR_COUNT + 1):
            a, b = np.sort([order[:-distance], order[distance:]], axis=0)
            keys = np.ravel_multi_index(
                (signature_indices[a], signature_indices[b], steps[b] - steps[a] + max_length), shape
            )
            vote_keys.append(keys[signature_indices[a] != signature_indices[b]])
    unique_keys, vote_counts = np.unique(np.concatenate(vote_keys), return_counts=True)
    ranked = unique_keys[np.argsort(-vote_counts, kind="stable")[: np.count_nonzero(vote_counts > 1)]]

    remaining, seen = [_MAX_CANDIDATES] * len(signatures), set()
    for first, second, shift in np.transpose(np.unravel_index(ranked, shape)).tolist():
        if (first, second) not in seen and max(remaining[first], remaining[second]) > 0:
            seen.add((first, second))
            remaining[first] -= 1
            remaining[second] -= 1
            yield first, second, shift - max_length

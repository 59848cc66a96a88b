"""Cross-validation groups from scenery, for data sets that name no subjects.

A subject is the recorded person; without subjects, each clip starts as its own group.
`clip.scene["scenery"]`, the scenery descriptor, embeds the texture and colour of each whole frame, with shape
(frames, width). Clips whose mean embeddings are close are taken to share a location.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from qhar.features import ClipFeatures

SAME_SCENE_RATIO = 0.4  # of the median squared distance between two clips' scenery descriptors
MAX_MEDIAN_SAMPLES = 320  # the clips from which that median is estimated


def group_by_scene(clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Merge the groups of clips that have the same class and were filmed at the same location.

    Otherwise a held-out clip has a near duplicate in training, and scenery appears to predict the class.
    `groups` is returned unchanged if any group already has several clips, or a clip has no scenery
    descriptor.
    """
    if len(set(groups)) < len(groups) or not all("scenery" in clip.scene for clip in clips):
        return groups
    scenery = np.stack([clip.scene["scenery"].mean(axis=0, dtype=float) for clip in clips])
    subsample = scenery[:: len(scenery) // MAX_MEDIAN_SAMPLES + 1]
    threshold = SAME_SCENE_RATIO * np.median(scipy.spatial.distance.pdist(subsample, "sqeuclidean"))
    groups = groups.copy()
    for members in (np.flatnonzero(labels == label) for label in set(labels)):
        distances = scipy.spatial.distance.pdist(scenery[members], "sqeuclidean")
        adjacency = scipy.spatial.distance.squareform(distances < threshold)
        scene_count, scenes = scipy.sparse.csgraph.connected_components(adjacency, directed=False)
        if scene_count > 1:  # a class in a single group could never be held out
            groups[members] = groups[members[np.unique(scenes, return_index=True)[1]]][scenes]
    return groups

"""Reference methods: logistic regression on X-CLIP for video, and MiniRocket for skeletons.

MiniRocket needs `pip install aeon`.
"""

from functools import partial

import numpy as np
from joblib import Memory
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qhar.data import compute_fingerprint
from qhar.data.skeleton.reading import read_skeleton
from qhar.data.video.io import read_frames
from qhar.features.backbones import load_backbone
from qhar.features.descriptors.encoder import X_CLIP, X_CLIP_REVISION, X_CLIP_SHA256
from qhar.files import get_cache_directory
from qhar.vision.exposure import brighten_frames
from qhar.workers import Workers


def extract_x_clip_features(clip, *, half=False, brighten=False):
    """Return X-CLIP features of shape (8, width) for 8 evenly spaced frames, centre-cropped to a square."""
    images = [frame.image for frame in read_frames(clip)]
    sampled = np.stack([images[index] for index in np.linspace(0, len(images) - 1, 8).round().astype(int)])
    side = min(sampled.shape[1:3])
    top, left = np.subtract(sampled.shape[1:3], side) // 2
    square = sampled[:, top : top + side, left : left + side]
    return load_backbone(X_CLIP, X_CLIP_REVISION, X_CLIP_SHA256)(
        brighten_frames(square) if brighten else square, half=half
    )


def iter_x_clip_matrices(data):
    """Yield a feature matrix for each of three temporal poolings; for dark video, also after brightening."""
    first_clip_frames = np.stack([frame.image for frame in read_frames(data[0], rate=2)])
    for brighten in {False, brighten_frames(first_clip_frames) is not first_clip_frames}:
        features = _extract_dataset_features([*map(compute_fingerprint, data)], data, brighten)
        mean, std = features.mean(axis=1), features.std(axis=1)
        yield mean
        yield np.c_[mean, std]
        yield np.c_[mean, std, features[:, 4:].mean(axis=1) - features[:, :4].mean(axis=1)]


@Memory(get_cache_directory() / "peers", verbose=0).cache(ignore=["data"])
def _extract_dataset_features(fingerprints, data, brighten):
    """Return features of shape (clips, 8, width). `fingerprints` replaces `data` in the cache key."""
    extract = partial(extract_x_clip_features, half=True, brighten=brighten)
    return np.stack([*Workers().map(extract, data.clips, "X-CLIP")])


def build_logistic_regression(seed):
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000, random_state=seed))


def resample_joints(clip):
    """Return standardised joint coordinates at 48 evenly spaced times, of shape (channels, 48)."""
    joints = read_skeleton(clip).joints.astype(float)
    joints -= joints.mean(axis=(0, 1, 2))
    channels = (joints / joints.std()).reshape(len(joints), -1).T
    times = np.linspace(0, len(joints) - 1, 48)
    return np.array([np.interp(times, np.arange(len(joints)), channel) for channel in channels])


def build_minirocket(seed):
    from aeon.transformations.collection.convolution_based import MiniRocket

    ridge = RidgeClassifierCV(alphas=np.logspace(-3, 3, 10))
    return make_pipeline(MiniRocket(random_state=seed), StandardScaler(with_mean=False), ridge)

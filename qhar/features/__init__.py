"""Feature extraction: from a clip to per-frame descriptors, and their pooling over time and people.

`extraction` decodes a video, tracks its people and runs the `descriptors` on them, through a disk cache.
The result is a `ClipFeatures`, which `pooling` reduces to fixed-width vectors. `skeleton` implements the
descriptor of joint sequences. Scaling, weighting and projection follow in `qhar.preprocessing`.
"""

from qhar.features.clip_features import ClipFeatures
from qhar.features.descriptors.base import DESCRIPTORS, Descriptor
from qhar.features.extraction.dataset import extract_dataset_features
from qhar.features.extraction.spec import ExtractionSpec
from qhar.features.pooling import Pooling, sample_frames_uniformly

__all__ = [
    "DESCRIPTORS",
    "ClipFeatures",
    "Descriptor",
    "ExtractionSpec",
    "Pooling",
    "extract_dataset_features",
    "sample_frames_uniformly",
]

"""Export of pooled descriptors as NumPy arrays, for use with other libraries.

A descriptor is a feature extractor, such as HOG. `Vectorizer` pools its per-frame outputs over time and
people into one or more blocks of columns, with names such as "skeleton.motion". The blocks of one descriptor
are returned as one array.
"""

from typing import Any

import numpy as np

from qhar.data import Dataset, DatasetLike, as_dataset
from qhar.features import ExtractionSpec, extract_dataset_features
from qhar.files import PathLike, atomic_write
from qhar.preprocessing.vectorizer import Vectorizer, get_descriptor_name
from qhar.recognizer.recognizer import Recognizer
from qhar.workers import Workers


class FeatureBlocks(dict[str, np.ndarray]):
    """A dictionary from each descriptor's name to its float32 features, of shape (clips, width).

    Attributes:
        data: The clips, in row order.
    """

    data: Dataset

    def save(self, path: PathLike) -> None:
        """Write a .npz file with the blocks and the arrays "paths", "labels" and "subjects".

        Args:
            path: The output file, which is replaced atomically.
        """
        arrays: dict[str, Any] = {
            **self,
            "paths": [clip.name for clip in self.data],
            "labels": ["" if clip.label is None else clip.label for clip in self.data],
            "subjects": [clip.subject or "" for clip in self.data],
        }
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)


def extract(data: DatasetLike, model: Recognizer | None = None, **settings: Any) -> FeatureBlocks:
    """Extract and pool the descriptors of every clip, without using any label.

    Each block is centred and scaled with the statistics of the clips that are not marked "val" or "test".

    Args:
        data: A `Dataset` or its path.
        model: The recogniser whose settings to use; by default, the `default` preset.
        **settings: Overrides of those settings.

    Returns:
        The features of each descriptor.

    Raises:
        InputError: If a setting is invalid, or a clip is unreadable and `data.skip_bad` is False.
    """
    model = model.clone(**settings) if model else Recognizer(**settings)
    spec = ExtractionSpec.from_settings(model.settings).to_device(model.runtime.device)
    data, clips = extract_dataset_features(as_dataset(data), spec, Workers(model.runtime.jobs))
    train_clips = [each for clip, each in zip(data, clips, strict=True) if clip.split in (None, "train")]
    vectorizer = Vectorizer(spec, seed=model.settings.seed)
    matrix = vectorizer.fit_transform(train_clips or clips)
    if len(matrix) < len(clips):
        matrix = vectorizer.transform(clips)
    widths = vectorizer.block_widths
    column_names = np.repeat([*map(get_descriptor_name, widths)], [*widths.values()])
    blocks = FeatureBlocks({str(name): matrix[:, column_names == name] for name in np.unique(column_names)})
    blocks.data = data
    return blocks

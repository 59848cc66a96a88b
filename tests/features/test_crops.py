from dataclasses import replace

import numpy as np
import pytest

import qhar


def test_crops_match_thumbnails_and_labels(videos):
    crops = qhar.Crops(videos[::5], frames=1, jobs=1)
    _, clip_features = qhar.Recognizer("light", thumbnails=True, jobs=1).describe(videos[::5])
    for (frames, class_index), clip, features in zip(crops, crops.data, clip_features, strict=True):
        assert crops.classes[class_index] == clip.label
        np.testing.assert_allclose(
            255 * frames[0].permute(1, 2, 0), features.thumbnails[features.n_frames // 2, 0], 1e-5
        )


def test_crops_rejects_clips_without_video(videos):
    clip = replace(videos[0], video=None, skeleton=qhar.Skeleton(np.ones((4, 3, 3))))
    with pytest.raises(qhar.QharError, match="requires video"):
        qhar.Crops(qhar.Dataset([clip]))

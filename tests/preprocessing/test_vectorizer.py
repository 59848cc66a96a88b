from dataclasses import replace

import numpy as np
import pytest

from qhar.errors import InputError
from qhar.features import pooling
from qhar.features.clip_features import ClipFeatures
from qhar.features.descriptors import flow, gist, hog, relations
from qhar.features.extraction.spec import ExtractionSpec
from qhar.preprocessing.augmentation import add_temporal_crops
from qhar.preprocessing.vectorizer import Vectorizer
from qhar.settings import resolve_preset

MIRROR_INDICES = {
    "hog": hog.MIRROR_INDICES,
    "gist": gist.MIRROR_INDICES,
    "flow": flow.MIRROR_INDICES,
    "path": relations.PATH_MIRROR_INDICES,
}
DESCRIPTOR_NAMES = tuple(MIRROR_INDICES)


def make_vectorizer(names):
    return Vectorizer(ExtractionSpec.from_settings(resolve_preset(descriptors=names)))


@pytest.fixture
def make_clip(make_clip_features):
    """A factory of clips with random descriptors, in which each person moves right at 3 pixels a frame."""

    def build_clip(seed, person_count=1, frame_count=12):
        rng = np.random.default_rng(seed)
        descriptors = {
            name: rng.random((frame_count, person_count, len(MIRROR_INDICES[name])))
            for name in DESCRIPTOR_NAMES
        }
        center_x = 3.0 * np.arange(frame_count)[:, None] + 100 * np.arange(person_count)
        return make_clip_features(np.stack(np.broadcast_arrays(center_x, 50.0, 90.0), axis=-1), **descriptors)

    return build_clip


def mirror_clip(clip):
    descriptors = {name: clip.people[name][..., MIRROR_INDICES[name]] for name in DESCRIPTOR_NAMES}
    return replace(
        clip,
        people=descriptors,
        tracks=replace(clip.tracks, scene_windows=clip.tracks.scene_windows * [-1, 1, 1]),
    )


def transform_to_blocks(vectorizer, clip):
    boundaries = np.cumsum([*vectorizer.block_widths.values()])[:-1]
    return dict(
        zip(vectorizer.block_widths, np.split(vectorizer.transform([clip])[0], boundaries), strict=True)
    )


@pytest.mark.parametrize("person_count", [1, 2])
def test_mirrored_clip_differs_only_in_the_heading_block(make_clip, person_count):
    vectorizer = make_vectorizer(DESCRIPTOR_NAMES)
    vectorizer.fit_transform([make_clip(seed, person_count) for seed in range(4)])
    original, mirrored = (
        transform_to_blocks(vectorizer, make_clip(9, person_count)),
        transform_to_blocks(vectorizer, mirror_clip(make_clip(9, person_count))),
    )
    for name in DESCRIPTOR_NAMES:
        np.testing.assert_allclose(mirrored[name], original[name], atol=1e-6)
    assert not np.allclose(mirrored["heading"], original["heading"], atol=1e-3)


def test_features_are_invariant_to_person_order(make_clip):
    vectorizer, clip = make_vectorizer(DESCRIPTOR_NAMES), make_clip(9, person_count=2)
    vectorizer.fit_transform([make_clip(seed, person_count=2) for seed in range(4)])
    swapped = clip._map_arrays(lambda array: array[:, ::-1])
    np.testing.assert_allclose(*vectorizer.transform([clip, swapped]), atol=1e-6)


def test_temporal_pooling_preserves_order_and_is_speed_invariant():
    slow, fast = (pooling.pool_over_time(np.linspace(0, 1, count)[:, None]) for count in (80, 20))
    np.testing.assert_allclose(slow, fast, atol=0.03)
    assert slow[0] < slow[1] < slow[2]


def test_temporal_crops_are_views_of_their_source_clips_with_lower_weights(make_clip):
    clips = [make_clip(seed) for seed in range(3)]
    samples = add_temporal_crops(clips, 4, np.random.default_rng(0))
    assert np.bincount(samples.clip_index).tolist() == [5, 5, 5]
    assert all(
        np.shares_memory(sample.people["hog"], clips[index].people["hog"])
        for sample, index in zip(samples.clips, samples.clip_index, strict=True)
    )
    assert samples.sample_weight[:3].min() == 1 > samples.sample_weight[3:].max()


def test_clip_without_an_estimated_pose_gets_the_mean(make_clip):
    poses = np.random.default_rng(0).normal(size=(4, 12, 1, 23, 5))
    poses[3] = np.nan
    clips = [replace(make_clip(seed), poses=pose) for seed, pose in enumerate(poses)]
    vectorizer = make_vectorizer(["skeleton"])
    vectorizer.fit_transform(clips[:3])
    assert vectorizer.transform(clips).any(axis=1).tolist() == [True, True, True, False]


def test_fit_raises_if_every_descriptor_is_missing(make_clip):
    with pytest.raises(InputError, match="needs a backbone"):
        make_vectorizer(["deep"]).fit_transform([make_clip(seed) for seed in range(4)])


def test_concatenation_keeps_the_actor_index_when_a_second_person_appears(make_clip):
    single, pair = make_clip(0), make_clip(1, person_count=2)
    pair.tracks.scene_windows[..., 0] -= 64  # person 1 continues the actor's track; person 0 is new
    concatenated = ClipFeatures.concatenate([single, pair])
    assert np.diff(concatenated.tracks.scene_windows[:, 0, 0]).tolist() == [3] * 23


def test_heading_has_no_gist_features_without_that_descriptor(make_clip):
    vectorizer = make_vectorizer(["hog"])
    vectorizer.fit_transform([make_clip(0), mirror_clip(make_clip(1))])
    assert vectorizer.block_widths == {"heading": 1, "hog": 5 * len(hog.MIRROR_INDICES)}


def test_clip_features_reject_arrays_that_do_not_match_the_tracks(make_clip):
    with pytest.raises(ValueError, match="hog has the shape"):
        replace(make_clip(0), people={"hog": np.zeros((11, 1, 4))})


def test_actor_selection_uses_size_and_duration_rather_than_motion(make_clip):
    clip = make_clip(0, person_count=2)
    clip.tracks.scene_windows[:, 0, 2] *= 0.6
    clip.tracks.mask_motion[:, 0, 0] = 9
    clip.people["flow"][:, 0] *= 9
    assert [actor.person_index for actor in pooling.Pooling().select_actors(clip, 1)] == [1]
    assert [actor.person_index for actor in pooling.Pooling(by="flow").select_actors(clip, 1)] == [0]

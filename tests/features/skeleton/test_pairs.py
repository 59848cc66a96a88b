from dataclasses import replace

import numpy as np
import pytest

import qhar
from qhar.features.skeleton.vectorizer import SkeletonVectorizer

INTERACTIONS = ["meet", "part", "wave near", "wave far", "wave alone"]


@pytest.fixture(scope="module")
def make_interaction(make_action):
    """Meeting and parting are the same walk, and the waves are one wave: only the partner differs."""

    def make_skeleton(name, seed):
        actor = make_action("advance" if name in ("meet", "part") else "right arm", seed, noise=0.003).joints
        partner = make_action("stand", seed + 100, noise=0.003).joints
        first, last = actor[[0, -1]].mean(axis=(1, 2))
        side = np.array([np.cos(seed), 0, np.sin(seed)])
        position = {"meet": 1.6 * last - 0.6 * first, "part": 1.6 * first - 0.6 * last}.get(
            name, first + side * (0.7 if name == "wave near" else 2.5)
        )
        partner = (partner - partner.mean(axis=(0, 1, 2)) + position) * (name != "wave alone")
        return qhar.Skeleton(np.concatenate([actor, partner][:: (-1) ** seed], axis=1), "kinect-v1")

    return make_skeleton


@pytest.fixture(scope="module")
def data_directory(make_interaction, tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    for name in INTERACTIONS:
        (root / name).mkdir()
        for seed in range(6):
            np.save(root / name / f"{seed}.npy", make_interaction(name, seed).joints)
    return root


@pytest.fixture(scope="module")
def model(data_directory):
    return qhar.Recognizer(method="logistic", jobs=1).fit(data_directory)


def test_check_accepts_clips_of_one_and_two_people(data_directory):
    data = qhar.load_dataset(data_directory)
    assert qhar.check(data[[clip.label in ("meet", "wave alone") for clip in data]]).ok  # no actor is reused


def test_saved_model_distinguishes_interactions(model, make_interaction, tmp_path):
    model.save(tmp_path / "model.qhar")
    clips = [make_interaction(name, seed) for seed in (10, 11) for name in INTERACTIONS]
    assert list(qhar.load(tmp_path / "model.qhar").predict(clips)) == INTERACTIONS * 2


def test_predictions_ignore_identity_swaps_and_a_distant_third_person(model, make_interaction, make_action):
    clip = make_interaction("meet", 12)
    crowd = np.concatenate([0.5 * make_action("kick").joints + 9, clip.joints], axis=1)
    crowd[14:] = crowd[14:, ::-1]
    np.testing.assert_allclose(*model.predict_proba([clip, replace(clip, joints=crowd)]), atol=1e-5)


def test_timeline_labels_a_two_person_recording(model, make_interaction, tmp_path):
    np.save(tmp_path / "long.npy", np.concatenate([make_interaction("wave far", 13).joints] * 3))
    assert {segment.label for segment in model.timeline(tmp_path / "long.npy")} == {"wave far"}


def test_features_are_invariant_to_person_order(make_interaction):
    clips = [make_interaction(name, seed) for seed, name in enumerate(INTERACTIONS[:4])]
    vectorizer = SkeletonVectorizer().fit(clips)
    swapped = vectorizer.transform([replace(clip, joints=clip.joints[:, ::-1]) for clip in clips])
    for name, rows in vectorizer.transform(clips).items():
        np.testing.assert_allclose(swapped[name], rows, atol=1e-4)


def test_single_person_vectorizer_uses_only_the_first_person(make_interaction):
    pair = make_interaction("meet", 0)
    alone = replace(pair, joints=pair.joints[:, :1])
    for rows in SkeletonVectorizer().fit([alone]).transform([alone, pair]).values():
        np.testing.assert_allclose(*rows, atol=1e-5)

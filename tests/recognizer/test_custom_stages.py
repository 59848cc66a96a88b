"""Custom descriptors, detectors, methods and backends."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qhar
from qhar import registry, workers
from qhar.data.synthetic import render_scene
from qhar.errors import InputError, QharError, QharWarning
from qhar.settings import VisionSettings
from qhar.vision.pipeline import track_people

PLUGIN_SOURCE = """
import numpy as np
import qhar
from qhar.circuits.backends.torch.backend import TorchBackend

FACTOR = {factor}

class RowMeanDescriptor(qhar.Descriptor):
    name = "rows"
    def describe(self, person):
        return FACTOR * person.masks.mean(axis=2)

class FixedBoxDetector(qhar.Detector):
    name = "fixed-box"
    def boxes(self, frame):
        return [[10, 10, frame.shape[1] - 10, frame.shape[0] - 5]]

class NearestNeighborMethod(qhar.Method):
    name = "nearest"
    def fit(self, clips, labels, groups):
        self.references_, self.labels_ = self.compute_means(clips), labels
        return self
    def predict_proba(self, clips):
        nearest = np.square(self.compute_means(clips)[:, None] - self.references_).sum(axis=2).argmin(axis=1)
        return np.eye(self.labels_.max() + 1)[self.labels_[nearest]]
    def compute_means(self, clips):
        return np.stack([clip.people["rows"].mean(axis=(0, 1)) for clip in clips])

class LocalBackend(TorchBackend):
    name = "local"
"""


@dataclass
class BandDescriptor(qhar.Descriptor):
    name = "bands"
    band_count: int = 8

    def describe(self, person):
        return person.masks.reshape(len(person.masks), self.band_count, -1).mean(axis=2)


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED_STAGES", type(registry._REGISTERED_STAGES)(dict))


def load_plugin(factor=1):
    """Execute PLUGIN_SOURCE with `factor`, and return its namespace."""
    namespace = {}
    exec(PLUGIN_SOURCE.format(factor=factor), namespace)
    return namespace


def save_and_load(model, directory):
    model.save(directory / "model.qhar")
    return qhar.load(directory / "model.qhar")


def test_descriptor_parameters_are_saved_and_its_class_must_be_registered(videos, tmp_path):
    model = qhar.Recognizer(descriptors=[BandDescriptor(12)], steps=20, jobs=1).fit(videos)
    loaded = save_and_load(model, tmp_path)
    assert loaded.extraction_spec.descriptors == (BandDescriptor(12),)
    np.testing.assert_array_equal(loaded.predict_proba(videos), model.predict_proba(videos))
    registry._REGISTERED_STAGES.clear()
    with pytest.raises(InputError, match=r"no descriptor named 'bands'.*register"):
        qhar.load(tmp_path / "model.qhar")


def test_load_warns_on_changed_stage_code_and_rejects_another_version(videos, tmp_path):
    qhar.Recognizer(descriptors=[load_plugin()["RowMeanDescriptor"]], steps=2, jobs=1).fit(videos).save(
        tmp_path / "model.qhar"
    )
    edited = qhar.register(load_plugin(2)["RowMeanDescriptor"])
    with pytest.warns(QharWarning, match="descriptor rows.*has changed"):
        qhar.load(tmp_path / "model.qhar")
    edited.version = 2
    with pytest.raises(InputError, match="version 1 of the descriptor rows"):
        qhar.load(tmp_path / "model.qhar")


def test_changed_descriptor_code_or_parameters_invalidate_the_feature_cache(videos):
    def extract_first_clip(descriptor):
        return qhar.Recognizer(descriptors=[descriptor], jobs=1).describe(videos[:1])[1][0].people

    np.testing.assert_allclose(
        extract_first_clip(load_plugin(2)["RowMeanDescriptor"])["rows"],
        2 * extract_first_clip(load_plugin(1)["RowMeanDescriptor"])["rows"],
    )
    assert [extract_first_clip(BandDescriptor(count))["bands"].shape[2] for count in (4, 6)] == [4, 6]


def test_changed_method_code_invalidates_the_result_cache(videos):
    def evaluate_accuracy(source):
        exec(source.format(factor=1), namespace := {})
        return qhar.evaluate(
            videos,
            descriptors=[namespace["RowMeanDescriptor"]],
            method=namespace["NearestNeighborMethod"],
            jobs=1,
        ).accuracy

    assert evaluate_accuracy(PLUGIN_SOURCE) > 0.8
    assert evaluate_accuracy(PLUGIN_SOURCE.replace("argmin", "argmax")) < 0.2


@pytest.mark.parametrize("needs", ["scene", "skeleton"])
def test_descriptor_can_read_the_scene_or_the_skeleton(needs, tmp_path):
    class TemporalStdDescriptor(qhar.Descriptor):
        def describe(self, inputs):
            values = inputs.images[:, ::20, ::20] if self.needs == "scene" else inputs.joints
            return np.sort(values.std(axis=0), axis=None)

    TemporalStdDescriptor.needs = needs
    scenes = {
        (name, person): render_scene(name, person, seconds=1)
        for name in ("carry", "wave")
        for person in range(3)
    }
    data = qhar.Dataset(
        qhar.Clip(qhar.Frames(scene.frames, scene.rate), qhar.Skeleton(scene.joints), name, str(person))
        for (name, person), scene in scenes.items()
    )
    model = qhar.Recognizer(descriptors=[TemporalStdDescriptor], method="logistic", jobs=1).fit(
        data[[0, 1, 3, 4]]
    )
    assert save_and_load(model, tmp_path).predict(data[[2, 5]]).tolist() == ["carry", "wave"]


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda person: person.masks, "shape"),
        (lambda person: np.ones((2, 3)), "gave 2 rows"),
        (lambda person: np.full(3, np.nan), "NaN"),
        (lambda person: None, "must give numbers"),
    ],
)
def test_invalid_descriptor_output_raises_with_the_descriptor_name(videos, describe, message):
    broken = type("Broken", (qhar.Descriptor,), {"describe": staticmethod(describe)})
    with pytest.raises(QharError, match=f"descriptor Broken .*{message}"):
        qhar.Recognizer(descriptors=[broken], jobs=1).fit(videos)


def test_detector_boxes_are_tracked_and_segmented():
    scene = render_scene("lift", 1, rate=12.5, size=(320, 240))

    class GroundTruthDetector(qhar.Detector):
        def boxes(self, frame):
            mask = next(
                m for image, m in zip(scene.frames, scene.person_mask, strict=True) if (image == frame).all()
            )
            rows, columns = np.nonzero(mask)
            return [[columns.min(), rows.min(), columns.max(), rows.max()]]

    (person,) = track_people(scene.frames, VisionSettings(detector=GroundTruthDetector()))
    np.testing.assert_allclose(
        person.boxes[0, 1::2], GroundTruthDetector().boxes(scene.frames[0])[0][1::2], atol=10
    )
    assert 0.03 < person.masks.mean() < 0.25


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(alpha=1 / 3),
        RidgeClassifier(),
        SVC(),
        KNeighborsClassifier(3),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_classifier_is_saved_without_pickle(videos, tmp_path, estimator):
    model = qhar.Recognizer(method=estimator, descriptors=["path", "gist"], jobs=1).fit(videos)
    loaded = save_and_load(model, tmp_path)
    assert loaded.predict(videos).tolist() == videos.labels
    np.testing.assert_array_equal(loaded.predict_proba(videos), model.predict_proba(videos))
    assert repr(loaded) == repr(model)
    assert not hasattr(estimator, "classes_")


def test_custom_method_and_its_open_set_detector_survive_saving(videos, tmp_path):
    stages = load_plugin()
    is_known = np.array(videos.labels) != "wave"
    model = qhar.Recognizer(
        descriptors=[stages["RowMeanDescriptor"]], method=stages["NearestNeighborMethod"], jobs=1
    ).fit(videos[is_known])
    loaded = save_and_load(model, tmp_path)
    np.testing.assert_array_equal(loaded.method.references_, model.method.references_)
    assert loaded.answers(videos) == model.answers(videos)
    assert loaded.predict(videos).tolist() == np.where(is_known, videos.labels, None).tolist()


def test_save_raises_and_writes_nothing_if_a_value_needs_pickle(videos, tmp_path):
    @dataclass
    class FunctionDescriptor(qhar.Descriptor):
        function: object

        def describe(self, person):
            return self.function(person.boxes)

    for settings in (
        {"method": ExtraTreesClassifier(5)},
        {"descriptors": [FunctionDescriptor(np.abs)], "steps": 2},
    ):
        model = qhar.Recognizer("light", **settings, jobs=1).fit(videos)
        with pytest.raises(QharError, match="cannot be saved without pickle"):
            model.save(tmp_path / "model.qhar")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": LinearRegression()}, "method must be"),
        ({"descriptors": [len]}, "subclass of qhar.Descriptor"),
        ({"descriptors": [BandDescriptor(4), BandDescriptor(8)]}, "'bands' is taken"),
        ({"descriptors": [{"name": "hog", "cell": 4}]}, "Cannot construct the descriptor hog"),
        ({"detector": "yolo"}, "no detector named 'yolo'"),
    ],
)
def test_constructor_rejects_invalid_stage(settings, message):
    with pytest.raises(InputError, match=message):
        qhar.Recognizer(**settings)


def test_estimators_are_compared_and_tuned_under_their_class_names(videos):
    common = {"descriptors": ["path"], "jobs": 1}
    methods = ["knn", ExtraTreesClassifier(5), ExtraTreesClassifier(9)]
    rows = qhar.compare(videos, methods=methods, steps=5, **common).to_dict()["methods"]
    assert [row["name"] for row in rows] == [
        "qi-cnn",
        "knn",
        "ExtraTreesClassifier",
        "ExtraTreesClassifier (2)",
    ]
    assert rows[3]["options"] == {"n_estimators": 9}
    estimator, space = LogisticRegression(alpha=1e6), {"alpha": (1 / 9, 1.0)}
    tuned = qhar.tune(videos, method=estimator, space=space, trials=3, **common)
    assert tuned.best.get("alpha", 1e6) == tuned.model.method.learner.estimator.alpha
    assert len({trial.objective for trial in tuned.trials}) == 3


def test_workers_receive_stages_from_a_module_that_they_cannot_import(videos, tmp_path, monkeypatch):
    (tmp_path / "my_stages.py").write_text(PLUGIN_SOURCE.format(factor=3))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, "my_stages", module := __import__("my_stages"))
    settings = {
        "descriptors": [module.RowMeanDescriptor],
        "detector": module.FixedBoxDetector,
        "backend": module.LocalBackend,
        "steps": 200,
    }
    monkeypatch.setattr(workers, "POOL_START_THRESHOLD_SECONDS", 0)
    results = []
    for jobs in (2, 1):
        monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / f"cache {jobs}"))
        results.append(qhar.evaluate(videos, jobs=jobs, **settings).outcome.probabilities)
    np.testing.assert_array_equal(*results)


def test_entry_point_stages_work_on_the_command_line(videos, tmp_path):
    (tmp_path / "plug.py").write_text(PLUGIN_SOURCE.format(factor=1))
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1\n")
    entries = {
        "descriptors": "rows = plug:RowMeanDescriptor",
        "detectors": "fixed-box = plug:FixedBoxDetector",
        "methods": "nearest = plug:NearestNeighborMethod",
    }
    (info / "entry_points.txt").write_text(
        "".join(f"[qhar.{group}]\n{entry}\n" for group, entry in entries.items())
    )

    def run_cli(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.check_output([sys.executable, "-m", "qhar", *arguments], env=environment)

    model, options = (
        tmp_path / "model.qhar",
        "--method nearest --detector fixed-box --set descriptors=rows --jobs 1",
    )
    run_cli("train", videos[0].path.parents[1], "-o", model, *options.split())
    assert json.loads(run_cli("predict", model, videos[5].path, "--json"))[0]["label"] == videos[5].label

"""Models saved by a release, through `pin_models.py`, must keep their predictions."""

import json
import runpy
from contextlib import chdir
from pathlib import Path

import pytest

import qhar

DIRECTORY = Path(__file__).parent
CLIPS = runpy.run_path(str(DIRECTORY / "clips.py"))
EXPECTED_ANSWERS = {
    file.with_name(f"{name}.safetensors"): records
    for file in sorted(DIRECTORY.glob("*/expected.json"))
    for name, records in json.loads(file.read_text()).items()
}


@pytest.fixture(scope="module", autouse=True)
def working_directory(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("released")):
        CLIPS["write_backbone"]()
        yield


@pytest.mark.filterwarnings("ignore:.*the whole frame was described:qhar.errors.QharWarning")
@pytest.mark.parametrize("path", EXPECTED_ANSWERS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_model_keeps_its_answers_after_loading_and_saving(path, request, tmp_path):
    if "pose" in path.stem:
        request.getfixturevalue("pose_model")
    records = EXPECTED_ANSWERS[path]
    assert records
    clips = [CLIPS["make_clip"](*record["clip"]) for record in records]
    loaded = qhar.load(path, shots=None, jobs=1)
    loaded.save(tmp_path / "resaved.qhar")
    for model in (loaded, qhar.load(tmp_path / "resaved.qhar", jobs=1)):
        for answer, expected in zip(model.answers(clips), records, strict=True):
            assert (answer.label, answer.reason) == (expected["label"], expected["reason"])
            assert answer.familiarity == pytest.approx(expected["familiarity"], abs=0.02)
            assert [*answer.probabilities.values()] == pytest.approx(expected["probabilities"], abs=0.02)


def test_pinned_models_cover_every_rejection_reason():
    reasons = {record["reason"] for records in EXPECTED_ANSWERS.values() for record in records}
    assert reasons == {
        None,
        "unknown activity",
        "nobody in view",
        "nothing happens",
        "unfamiliar body",
        "upside-down body",
        "mirrored body",
    }

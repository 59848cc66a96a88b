"""Edge cases of older formats. `tests/recognizer/released` checks the predictions of the pinned files."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import qhar
from qhar.errors import InputError
from qhar.serialization.codec import decode_value
from qhar.serialization.model_file import write_model_file

RELEASED_DIRECTORY = Path(__file__).parents[1] / "recognizer/released"


def read_unmigrated_contents(path):
    with safe_open(path, "numpy") as file:
        return decode_value(json.loads(file.metadata()["qhar"]), file.get_tensors())


@pytest.mark.filterwarnings("ignore:.*nobody was found")
@pytest.mark.parametrize("version", [1, 2])
def test_model_without_a_detector_labels_every_clip_and_refuses_withhold(version):
    path = RELEASED_DIRECTORY / f"format-{version}/default-video.safetensors"
    black_video = qhar.Frames(np.zeros((30, 120, 160, 3), np.uint8), 20)
    assert qhar.load(path).predict(black_video)[0] in ("lift", "wave")
    with pytest.raises(InputError, match="Train it again"):
        qhar.load(path, withhold=0.1)


def test_format_3_model_with_class_scores_and_an_ignored_teacher_loads(videos, tmp_path):
    pinned_path = RELEASED_DIRECTORY / "format-3/class-scores.safetensors"
    contents = read_unmigrated_contents(pinned_path)
    assert (contents["format"], contents["settings"]["class_scores"]) == (3, True)
    contents["settings"]["teacher"] = 3.0
    write_model_file(tmp_path / "model.qhar", contents)
    model = qhar.load(tmp_path / "model.qhar")
    assert model.settings.training.teacher == 0
    np.testing.assert_array_equal(
        model.predict_proba(videos[0]), qhar.load(pinned_path).predict_proba(videos[0])
    )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_older_model_keeps_its_circuit_and_withholds_labels_that_noise_decides(version, videos):
    model = qhar.load(RELEASED_DIRECTORY / f"format-{version}/default-video.safetensors")
    assert (model.circuit.encoding.name, model.circuit.n_patches) == ("amplitude", 1)
    assert "measurement noise" not in {answer.reason for answer in model.answers(videos)}
    assert "measurement noise" in {answer.reason for answer in model.on(shots=1).answers(videos)}

import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

GALLERY_DIRECTORY = Path(__file__).parents[2] / "features"
OWN_PARTS_SCRIPT = GALLERY_DIRECTORY / "own_parts.py"


@pytest.mark.parametrize(
    "script", sorted(set(GALLERY_DIRECTORY.glob("*.py")) - {OWN_PARTS_SCRIPT}), ids=lambda path: path.name
)
def test_gallery_script_writes_its_images(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name, str(tmp_path)])
    runpy.run_path(str(script))
    image_paths = list(tmp_path.iterdir())
    assert image_paths
    for path in image_paths:
        image = cv2.imread(str(path))
        assert image.shape == cv2.imread(str(GALLERY_DIRECTORY / path.name)).shape
        assert image.std() > 10


def test_own_parts_script_trains_compares_and_reloads_in_a_new_process(tmp_path):
    first_output, second_output = (
        subprocess.check_output([sys.executable, OWN_PARTS_SCRIPT, tmp_path], text=True) for _ in "12"
    )
    assert len(OWN_PARTS_SCRIPT.read_text().splitlines()) < 40
    assert "no-widths " in first_output
    assert "\nNearestMean " in first_output
    assert second_output.replace("'", "").strip("[]\n").split() == ["carry"] * 3 + ["lift"] * 3 + ["wave"] * 3

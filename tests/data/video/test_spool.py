import tempfile

import numpy as np

from qhar.data import Frame
from qhar.data.video.spool import FrameSpool


def test_frame_spool_repeats_the_previous_image_for_dropped_frames():
    with tempfile.TemporaryFile() as file:
        spool = FrameSpool(file, 10)
        for time, color in [(0, (200, 0, 0)), (0.3, (0, 0, 200))]:
            spool.add_frame(Frame(time, np.full((16, 16, 3), color, np.uint8)))
        replayed = [(time, image[0, 0].argmax()) for time, image in spool]
    assert replayed == [(0, 0), (0.1, 0), (0.2, 0), (0.3, 2)]

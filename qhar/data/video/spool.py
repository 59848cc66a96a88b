"""An on-disk buffer for the frames of a live source, which cannot be read a second time.

`qhar predict` keeps the frames in it until their labels are known, and then writes the annotated video.
"""

import struct
from collections.abc import Iterator
from typing import IO

import cv2
import numpy as np

from qhar.data.clip import Frame


class FrameSpool:
    """Appends frames to a file as JPEGs, and reads them back in order on iteration.

    Args:
        file: An empty, seekable binary file, open for reading and writing.
        rate: The source's frames per second.
    """

    _HEADER = struct.Struct("dQ")  # each frame's time in seconds, and the length of its JPEG in bytes

    def __init__(self, file: IO[bytes], rate: float) -> None:
        self._file, self.rate = file, rate

    def add_frame(self, frame: Frame) -> None:
        """Append `frame`, whose image is RGB."""
        jpeg = cv2.imencode(".jpg", frame.image[..., ::-1])[1].tobytes()
        self._file.write(self._HEADER.pack(frame.time, len(jpeg)) + jpeg)

    def __iter__(self) -> Iterator[Frame]:
        """Yield frames at a constant `rate` from time 0, repeating the previous image for dropped frames."""
        self._file.seek(0)
        next_index, previous_image = 0, None
        while header := self._file.read(self._HEADER.size):
            time, byte_count = self._HEADER.unpack(header)
            image = cv2.imdecode(np.frombuffer(self._file.read(byte_count), np.uint8), cv2.IMREAD_COLOR_RGB)
            index = round(time * self.rate)
            for dropped_index in range(next_index, index):
                yield Frame(dropped_index / self.rate, image if previous_image is None else previous_image)
            yield Frame(time, image)
            next_index, previous_image = index + 1, image

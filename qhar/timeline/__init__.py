"""Temporal action segmentation of long recordings and live sources, by sliding-window classification.

Data flows through a chain of generators, so memory does not grow with the length of a video:

1. `recordings` decodes the source and extracts features, one chunk of frames at a time.
2. `reidentification` gives each person an ID that persists across chunks, if `per_person` is set.
3. `windows` slides a window along the features.
4. `timeline` classifies each window.
5. `segments` smooths the probabilities, assigns labels and merges windows into segments.
"""

from qhar.rejection.input_checks import NO_PERSON_REASON
from qhar.timeline.segments import DROPPED_FRAMES_REASON, LOW_CONFIDENCE_REASON, Segment
from qhar.timeline.timeline import Timeline

__all__ = ["DROPPED_FRAMES_REASON", "LOW_CONFIDENCE_REASON", "NO_PERSON_REASON", "Segment", "Timeline"]

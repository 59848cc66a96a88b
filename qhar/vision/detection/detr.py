"""The `detr` detector: a pretrained object detector on keyframes, with optical flow between them.

`Footage` is a few seconds of video at `rate` frames per second: RGB `frames`, their downscaled copies
`small`, and the `camera` motion. `convert_boxes_to_detections` turns each person's box into a `Detection`: a
mask of the foreground inside it, and a mask of the objects within reach. The coverage of a box by another is
their intersection divided by the first's area.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import cv2
import numpy as np

from qhar.errors import QharError, import_optional
from qhar.vision.boxes import Detection, compute_box_coverage
from qhar.vision.detection.base import Detector, Footage
from qhar.vision.detection.box_masks import convert_boxes_to_detections
from qhar.vision.pretrained import resolve_model_files, translate_load_errors

MAX_BOX_COVERAGE = 0.75  # by higher-scoring boxes; people who touch often get a redundant box
INPUT_SIZE = {"shortest_edge": 288, "longest_edge": 512}  # frames are no larger, so more would only be slower
_LOAD_ERROR = (
    "The detector {!r} cannot be loaded; set detector to 'motion', 'detr', or the Hub ID or directory of an"
    " object detection model."
)


@dataclass(frozen=True)
class DetrDetector(Detector):
    """Detect people and objects with any transformers object detection model that has a "person" class.

    Attributes:
        model: A Hugging Face Hub ID, or a directory.
        interval: The time between the keyframes on which the model runs, in seconds.
        confidence: The minimum score of a box, in [0, 1].
        revision: The Hub revision of `model`, or None for the default branch.
        sha256: The expected digest of the model's files, or None to accept any.
    """

    name = "detr"

    model: str = "facebook/detr-resnet-50"
    interval: float = 0.64
    confidence: float = 0.7
    revision: str | None = None
    sha256: str | None = None

    def pin_weights(self) -> Self:
        """Return a copy with `revision` and `sha256` set, downloading the model if necessary."""
        with translate_load_errors(_LOAD_ERROR.format(self.model)):
            _, revision, sha256 = resolve_model_files(self.model, self.revision, self.sha256)
        return replace(self, revision=revision, sha256=sha256)

    def detect(self, footage: Footage) -> list[list[Detection]]:
        keyframe_count = max(round(len(footage.small) / (self.interval * footage.rate)), 1)
        gray_frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in footage.small]
        person_boxes, object_boxes = [], []
        for indices in filter(len, np.array_split(np.arange(len(footage.small)), keyframe_count)):
            keyframe_index = indices[len(indices) // 2]
            relative_boxes, is_person = self._predict_boxes(footage.frames[keyframe_index])
            boxes = {keyframe_index: relative_boxes * np.tile(footage.small.shape[2:0:-1], 2)}
            # Propagate outwards from the keyframe, in both directions.
            for index in sorted(indices, key=lambda index: abs(index - keyframe_index))[1:]:
                source = index - np.sign(index - keyframe_index)
                boxes[index] = _propagate_boxes(boxes[source], gray_frames[source], gray_frames[index])
            person_boxes += [boxes[index][is_person] for index in indices]
            object_boxes += [boxes[index][~is_person] for index in indices]
        return convert_boxes_to_detections(footage.small, footage.camera, person_boxes, object_boxes)

    def _predict_boxes(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return boxes (n_boxes, 4) as fractions of the sides of `image`, and whether each is a person."""
        import torch

        processor, network = _load_model(self.model, self.revision, self.sha256)
        inputs = processor(image, return_tensors="pt", input_data_format="channels_last")
        with torch.inference_mode():
            result = processor.post_process_object_detection(network(**inputs), threshold=self.confidence)[0]
        boxes, class_names = result["boxes"].numpy().astype(float), network.config.id2label
        is_person = np.array(
            [class_names[label].lower() == "person" for label in result["labels"].tolist()], bool
        )
        # Non-maximum suppression by total coverage, among people and among objects separately.
        kept: list[int] = []
        for index in np.argsort(-result["scores"].numpy()):
            better_boxes = [boxes[other] for other in kept if is_person[other] == is_person[index]]
            if sum(compute_box_coverage(boxes[index], box) for box in better_boxes) < MAX_BOX_COVERAGE:
                kept.append(index)
        return boxes[kept], is_person[kept]


@cache
def _load_model(model: str, revision: str | None, sha256: str | None) -> tuple[Any, Any]:
    """Return the image processor and the network, without running any code from the Hub."""
    import_optional("timm", extra="deep")  # for DETR's backbone
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with translate_load_errors(_LOAD_ERROR.format(model)):
        directory = resolve_model_files(model, revision, sha256).directory
        processor = transformers.AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
        network = transformers.AutoModelForObjectDetection.from_pretrained(
            directory, dtype="float32", trust_remote_code=False
        )
    if "person" not in map(str.lower, network.config.id2label.values()):
        raise QharError(f"The detector {model!r} has no class named 'person' in its id2label.")
    if processor.size.get("shortest_edge"):  # other models accept only one fixed size
        processor.size = type(processor.size)(**INPUT_SIZE)
    return processor, network.eval()


def _propagate_boxes(boxes: np.ndarray, source_frame: np.ndarray, target_frame: np.ndarray) -> np.ndarray:
    """Translate each of `boxes` by the median Lucas-Kanade flow of a grid along its vertical centre line."""
    if not len(boxes):
        return boxes
    grid = np.mgrid[0.35:0.65:3j, 0.1:0.8:7j].reshape(2, -1).T
    points = (boxes[:, None, :2] + grid * (boxes[:, None, 2:] - boxes[:, None, :2])).astype(np.float32)
    tracked_points, _, _ = cv2.calcOpticalFlowPyrLK(
        source_frame, target_frame, points.reshape(-1, 2), None, winSize=(11, 11)
    )
    return boxes + np.tile(np.median(tracked_points.reshape(points.shape) - points, axis=1), 2)

"""Registration of a user's descriptors, detectors, classifiers and backends.

A descriptor extracts features from a clip, a detector locates people in video, a `Method` is a classifier,
and a backend runs quantum circuits. Each of these is called a stage.
"""

from qhar.circuits import Backend, BackendSpec
from qhar.core.methods import is_estimator, register_class
from qhar.errors import InputError
from qhar.features import DESCRIPTORS, Descriptor
from qhar.models.method import Method
from qhar.vision.detection.base import DETECTORS, Detector


def register[T: type](stage: T) -> T:
    """Register a class under its name, so that settings and model files can refer to it.

    Use it as a class decorator. Passing a class or an instance to `Recognizer` registers it too.

    Args:
        stage: A subclass of `Descriptor`, `Detector`, `Method` or `Backend`, or a scikit-learn estimator
            class.

    Returns:
        `stage`, unchanged.

    Raises:
        InputError: If `stage` is none of those, or its name is invalid or that of a built-in stage.
    """
    cls = stage if isinstance(stage, type) else type(stage)
    if issubclass(cls, Descriptor):
        DESCRIPTORS.register_stage(cls.name, cls)
    elif issubclass(cls, Detector):
        DETECTORS.register_stage(cls.name, cls)
    elif issubclass(cls, Backend):
        BackendSpec.parse(cls)  # parsing a backend class registers it
    elif issubclass(cls, Method) or is_estimator(cls):
        register_class(cls)
    else:
        raise InputError(
            "qhar.register takes a subclass of qhar.Descriptor, Detector, Method or Backend, or a"
            f" scikit-learn estimator; got {stage!r}."
        )
    return stage

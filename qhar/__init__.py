"""Human activity recognition in video with a hybrid quantum-classical network."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qhar.circuits import Backend
    from qhar.data import Clip, Dataset, Frames, Skeleton, check, load_dataset
    from qhar.errors import QharError, QharWarning
    from qhar.experiments import ablate, compare, diagnose, evaluate, tune
    from qhar.features.crops import Crops
    from qhar.features.descriptors.base import Descriptor
    from qhar.models.answer import Answer
    from qhar.models.estimators import ClassScores, FuzzyWeighting, QICNNClassifier
    from qhar.models.method import Method
    from qhar.models.qicnn import QICNN
    from qhar.recognizer import Recognizer, extract, load, register
    from qhar.vision.boxes import Detection
    from qhar.vision.detection.base import Detector

__version__ = "0.3.0.dev0"
__all__ = [
    "QICNN",
    "Answer",
    "Backend",
    "ClassScores",
    "Clip",
    "Crops",
    "Dataset",
    "Descriptor",
    "Detection",
    "Detector",
    "Frames",
    "FuzzyWeighting",
    "Method",
    "QICNNClassifier",
    "QharError",
    "QharWarning",
    "Recognizer",
    "Skeleton",
    "ablate",
    "check",
    "compare",
    "diagnose",
    "evaluate",
    "extract",
    "load",
    "load_dataset",
    "register",
    "tune",
]

# A name is imported on first use, so that `import qhar` does not import torch.
_NAMES_BY_MODULE = {
    "circuits": ("Backend",),
    "data": ("Clip", "Dataset", "Frames", "Skeleton", "check", "load_dataset"),
    "errors": ("QharError", "QharWarning"),
    "experiments": ("ablate", "compare", "diagnose", "evaluate", "tune"),
    "features.crops": ("Crops",),
    "features.descriptors.base": ("Descriptor",),
    "models.answer": ("Answer",),
    "models.estimators": ("ClassScores", "FuzzyWeighting", "QICNNClassifier"),
    "models.qicnn": ("QICNN",),
    "models.method": ("Method",),
    "recognizer": ("Recognizer", "extract", "load", "register"),
    "vision.boxes": ("Detection",),
    "vision.detection.base": ("Detector",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"qhar.{module}"), name)
    raise AttributeError(f"module 'qhar' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

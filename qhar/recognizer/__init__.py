"""The user-facing API: `Recognizer`, and the functions `load`, `extract` and `register`."""

from qhar.recognizer.extraction import FeatureBlocks, extract
from qhar.recognizer.recognizer import Recognizer, load
from qhar.recognizer.registration import register

__all__ = ["FeatureBlocks", "Recognizer", "extract", "load", "register"]

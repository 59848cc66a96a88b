"""Reduce the start-up time of the commands that load a model."""

import gc


def preload_recognizer() -> None:
    """Import `qhar.recognizer` with the garbage collector paused, and freeze the objects that it creates.

    Importing torch allocates many long-lived objects. Not traversing them saves about 0.25 s.
    """
    gc.disable()
    try:
        import qhar.recognizer  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()

"""The simulators and devices that can run a circuit. Each backend module is imported on first use."""

from qhar.circuits.backends.base import Backend
from qhar.circuits.backends.spec import BACKENDS, BackendSpec, get_backend_for_loading

__all__ = ["BACKENDS", "Backend", "BackendSpec", "get_backend_for_loading"]

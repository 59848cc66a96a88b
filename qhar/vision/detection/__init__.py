"""Person detectors: their interface, the built-in `motion` and `detr`, and background subtraction."""

"""Open-set detection and input checks, which decide whether a prediction gets a label."""

"""The hybrid network, its training strategies and calibration, and the interface of all classifiers."""

"""Importers that convert Qiskit circuits and PennyLane QNodes to the intermediate representation."""

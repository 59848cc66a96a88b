"""Gate counts, diagnostics and drawings of a circuit."""

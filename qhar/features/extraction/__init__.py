"""Parallel, cached feature extraction. Nothing here is fitted."""

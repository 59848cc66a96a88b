"""Fixed-width features of skeleton sequences, for any joint layout, unit, origin, axes and frame rate.

`vectorizer` runs the steps in order: `cleaning` repairs and trims a clip, `body` resamples it and aligns it
to a reference skeleton, `streams` computes per-step features, and `aggregation` pools them over time.
"""

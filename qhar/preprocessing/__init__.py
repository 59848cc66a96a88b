"""Fitted feature transforms: block scaling, fuzzy weighting and PCA."""

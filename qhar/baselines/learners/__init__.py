"""Learners: hyperparameters with functions to fit and to score, whose fitted state is plain arrays."""

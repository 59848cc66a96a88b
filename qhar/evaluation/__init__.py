"""Measurement of a trained model on test data, shared by `Recognizer.score` and the experiments."""

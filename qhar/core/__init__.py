"""The core model beneath `Recognizer` and the experiments: configuration, training and prediction."""

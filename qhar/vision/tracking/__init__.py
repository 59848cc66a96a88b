"""Multi-object tracking, track selection and stabilised crops."""

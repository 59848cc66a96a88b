"""Video decoding, frame sampling and encoding, for files, frame directories and live streams."""

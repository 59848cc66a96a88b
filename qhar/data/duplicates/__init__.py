"""Detection of identical, re-encoded and overlapping clips, which would leak between training and testing.

`detection.find_duplicates` combines content hashes (`fingerprint`) with near-duplicate search (`matching`)
over small motion summaries (`signatures`).
"""

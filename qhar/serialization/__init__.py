"""Model files and their migrations."""

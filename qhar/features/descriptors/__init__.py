"""The built-in descriptors and their base class."""

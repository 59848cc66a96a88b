"""Readers of public data sets, in their authors' directory layouts.

A reader returns no clips for a directory in another layout, which is how its format is detected.
"""

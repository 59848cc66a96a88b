"""Immutable experiment results and their statistics.

`qhar.experiments` creates them, and `qhar.report` renders them as text, tables, figures and files.
"""

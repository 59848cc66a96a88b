"""Rendering: the text, tables, figures and files that present results, previews and timelines.

matplotlib, pandas and Jinja are slow to import, so the modules that printing a result needs import them only
inside the functions that use them.
"""

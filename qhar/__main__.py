"""The entry point of `python -m qhar`."""

from qhar.cli import main

main()

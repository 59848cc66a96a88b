"""The intermediate representation (IR) of a circuit, from which every backend and export is derived.

A row passes through an `Encoding` (the initial state), a `Circuit` (the gates) and a `Readout` (the outputs).
"""

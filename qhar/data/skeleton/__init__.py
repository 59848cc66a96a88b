"""Reading a clip's skeleton: validation, column conventions, person tracking and interpolation."""

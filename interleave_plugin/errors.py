"""The exception for invalid input."""


class InputError(ValueError):
    """An error in a user's files or options. Commands print it as one line, with no traceback."""

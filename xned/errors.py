"""The exception and warning classes of xned."""


class InputError(ValueError):
    """An argument is invalid. The message names the parameter, its value, the cause and a remedy."""


class XnedWarning(UserWarning):
    """A result was returned, but the data support only part of it."""

"""The errors that a user can act on."""


class InputError(Exception):
    """Input or settings that cannot be used. The message names the cause and the fix."""

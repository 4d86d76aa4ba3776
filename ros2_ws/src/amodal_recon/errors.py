"""The errors that a user can act on."""


class InputError(Exception):
    """Input or settings that cannot be used. The message names the cause and the fix."""


def printable(text: str) -> str:
    """Names in a recording must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)

"""The one exception that users are meant to see."""


class AnchorprobeError(Exception):
    """Something that the user can fix. The message names the cause and the remedy."""

"""The error that users see."""


class KpulseError(Exception):
    """A failure with a known cause. Its message is a sentence that says what to do."""

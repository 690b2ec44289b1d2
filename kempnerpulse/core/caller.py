"""Who runs this process."""

import os
import pwd


def user_name() -> str:
    """The caller's name, or their uid if it has none."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())

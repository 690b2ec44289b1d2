"""Bills: a month's priced lines, the closing that freezes them, and what comes after."""

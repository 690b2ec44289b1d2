"""Text files as people and spreadsheets save them. What is ambiguous is refused, not guessed."""

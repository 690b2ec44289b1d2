"""Output for people and for programs. Users' text stays text in every format."""

"""AMD's Instinct GPUs, read from sysfs."""

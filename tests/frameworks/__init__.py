"""Tests with other projects' real programs, which `make test-frameworks` installs."""

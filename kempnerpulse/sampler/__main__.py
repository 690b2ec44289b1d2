"""The name by which the prolog starts a sampler."""

from .main import main

main()

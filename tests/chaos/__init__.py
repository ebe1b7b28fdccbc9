"""A seeded chaos run: `python -m chaos --help`, from the tests folder."""

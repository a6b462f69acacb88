"""The release number. A test holds it to the one in pyproject.toml."""

__version__ = "0.1.0"

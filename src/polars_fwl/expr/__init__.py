"""Run a model inside a Polars expression."""

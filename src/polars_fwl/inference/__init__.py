"""From a fitted model to its covariance, and from both to errors, tests, R² and VIFs."""

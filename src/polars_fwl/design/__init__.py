"""From Polars columns to the estimator's blocks: levels, codes and the design matrix."""

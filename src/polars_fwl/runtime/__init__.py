"""What the estimator runs on: blocks of rows, folds, threads, spilling, hashing and sorting."""

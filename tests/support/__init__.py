"""What the tests share: reference implementations, data, comparisons and child processes."""

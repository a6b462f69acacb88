"""The typed functions that users call, and the namespace that forwards to them."""

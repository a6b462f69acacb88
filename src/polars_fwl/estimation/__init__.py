"""The estimator. It sees arrays only, and asks a source to fold passes over them."""

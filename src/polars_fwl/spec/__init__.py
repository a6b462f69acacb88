"""What the user asked for, validated. Nothing here reads rows, or imports NumPy."""

"""What a block and a diagram are, and how they run."""

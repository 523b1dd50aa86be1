"""What a block, a diagram, a parameter and a time are."""

"""ARX models and adaptive control."""

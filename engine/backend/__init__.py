"""The ways to run a model: as machine code, or interpreted."""

"""Runs what was compiled, or interprets the blocks, and keeps the rows."""

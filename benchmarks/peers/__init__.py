"""One script for each simulator, run in its own environment by `against_peers.py`."""

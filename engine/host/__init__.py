"""The machine that the engine runs on: its files, processes and signals."""

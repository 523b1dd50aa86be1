"""The live scope. Only the main thread touches Qt; `session` runs the simulation on another."""

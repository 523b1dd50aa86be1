"""Questions that take many runs, or derivatives: sweeps, tuning, linear models."""

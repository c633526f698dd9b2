"""Figures computed from batches. No I/O."""

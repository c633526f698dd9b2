"""Steps: the unit that a job repeats, found from its launches."""

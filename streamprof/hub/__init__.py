"""Fan-out from one source to many subscribers, and the history that views are drawn from."""

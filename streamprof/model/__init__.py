"""Events, batches of them, and filters. Imports nothing else of streamprof's."""

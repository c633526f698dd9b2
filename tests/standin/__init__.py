"""A stand-in driver and CUPTI, which drive the real collector on machines with no GPU."""

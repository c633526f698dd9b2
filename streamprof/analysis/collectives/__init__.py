"""Collectives, matched across ranks."""

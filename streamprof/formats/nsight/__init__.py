"""Reads the SQLite exports of Nsight Systems, and its reports by way of those."""

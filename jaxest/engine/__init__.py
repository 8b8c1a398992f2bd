"""Staging, the solver, diagnosis, and blocks over threads and devices."""

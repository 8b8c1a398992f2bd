"""Simulation studies and exact sampling distributions."""

"""Staging: a log-density becomes a graph of scalar operations, is differentiated, and is split by what varies."""

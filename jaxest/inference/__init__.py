"""Intervals, tests and bounds."""

"""Estimators and the results that they return."""

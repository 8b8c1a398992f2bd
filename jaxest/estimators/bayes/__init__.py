"""Posteriors: priors, three ways to compute one, and the result that they share."""

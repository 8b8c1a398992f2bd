"""Models, data, and the likelihood that joins them."""

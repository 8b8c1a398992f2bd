"""What jaxest knows of each family."""

"""What jaxest knows of each family, and the families that NumPyro lacks."""

from jaxest.distributions.additions import GeneralizedExtremeValue, GeneralizedPareto, LogLogistic

__all__ = ["GeneralizedExtremeValue", "GeneralizedPareto", "LogLogistic"]

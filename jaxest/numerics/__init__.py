"""Special functions, small linear algebra, quadrature and roots."""

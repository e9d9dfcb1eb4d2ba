"""Array types, integrators, metrics and networks."""

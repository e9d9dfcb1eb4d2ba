"""A compiler from traced JAX functions (jaxprs) to C99."""

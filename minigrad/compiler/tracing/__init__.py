"""Records NumPy code as IR, while really running it."""

"""The Cython code that the compiled modules share, behind .pxd files."""

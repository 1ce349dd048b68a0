"""Tracing Python functions into graphs, and the transformations of such functions."""

"""Mixed precision and quantization, which rewrite a graph before it is compiled."""

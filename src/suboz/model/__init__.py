"""TFLite models as graphs: read, print, check, simplify, quantise, write and evaluate them."""

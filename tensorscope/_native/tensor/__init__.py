"""The primitives' implementation, built from cysrc/tensor/. `tensorscope.tensor` is its face."""

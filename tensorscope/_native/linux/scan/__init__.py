"""The deep scan: malloc's live blocks, given to the Python objects that keep them."""

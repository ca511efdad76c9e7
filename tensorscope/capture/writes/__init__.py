"""The live facts about one in-place write. Nothing is ever written to find them."""

"""See where tensor memory is, who holds it, and how to let it go."""

from tensorscope.errors import Error

__all__ = ["Error"]

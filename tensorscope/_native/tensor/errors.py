"""Usage errors that are also the builtin exception which a Python protocol expects."""

from tensorscope.errors import UsageError


class WrongTypeError(UsageError, TypeError):
    """An argument or its elements are of a type that cannot be used."""


class IndexingError(UsageError, IndexError):
    """An index is out of range, or cannot give a view."""


class ExportError(UsageError, BufferError):
    """Memory cannot be exported in the form that the consumer asked for."""

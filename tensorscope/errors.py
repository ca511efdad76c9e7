"""The exceptions that tensorscope raises. Each message is one line that names the cause."""


class Error(Exception):
    """The base of every error that tensorscope raises."""


class UsageError(Error, ValueError):
    """An argument, expression or file cannot be used as given."""


class OutOfMemoryError(Error, MemoryError):
    """There is too little memory left to inspect the process."""


class UnsupportedError(Error):
    """This platform or build lacks what the feature needs."""


class OwnershipError(Error):
    """A reference was released twice, or memory was used after its owner let go."""

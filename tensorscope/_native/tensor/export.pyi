from typing import final

@final
class Export:
    def __buffer__(self, flags: int, /) -> memoryview: ...

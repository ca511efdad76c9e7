from typing import final

@final
class DType:
    @property
    def name(self) -> str: ...
    @property
    def itemsize(self) -> int: ...

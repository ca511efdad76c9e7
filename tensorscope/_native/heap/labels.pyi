from types import CodeType
from typing import Any

SUBJECT: str

def instance_attributes(instance: object) -> dict[str, Any]: ...
def code_of(owner: object) -> CodeType | None: ...

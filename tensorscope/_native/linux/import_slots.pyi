from tensorscope._native.track.slots import Slot

class ImportSlot(Slot):
    @property
    def library(self) -> str: ...

def import_slots(symbol: str, library: str = "") -> list[ImportSlot]: ...

"""Whether the boolean masks in an index have the shapes of the axes that they select from."""

from tensorscope.adapters.base.writes import Plan, Write
from tensorscope.model.writes import MASK


def is_listed_mask(key: object) -> bool:
    return type(key) is list and {type(each) for each in key} == {bool}


def check_masks(write: Write, shape: tuple[int, ...], plan: Plan) -> None:
    parts = write.index if type(write.index) is tuple else (write.index,)
    axis = 0
    for position, part in enumerate(parts):
        extent = write.index_extents.get(position)
        if extent and (part is MASK or is_listed_mask(part)):
            axes = shape[axis : axis + len(extent.shape)]
            # NumPy lets an empty mask through.
            if extent.shape != axes and 0 not in extent.shape:
                plan.refuse_operand(f"a mask of shape {extent.shape} does not fit axes of {axes}")
            axis += len(extent.shape)
        elif type(part) in (int, slice):
            axis += 1
        elif part is not None:
            return  # how many axes this takes is not known

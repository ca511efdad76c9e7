"""Interposition on a function pointer that another library owns.

A slot is any such pointer: a field of NumPy's memory handler, an ELF import, a type's
`tp_dealloc`. It carries a chain of hooks, which may come and go in any order.

Chains change with the GIL held, while threads that lack it call through them. So a hook is
linked to its successor before anything leads to it, and its `next` stays valid after it has
been removed. A hook must be harmless when its feature is off, for a late call may still arrive.
"""

# One Slot for each address, or two features would each build a chain of their own.
cdef dict slots = {}


cdef class Hook:
    """A replacement function. It has one `next`, so all its slots must lead to the same place."""

    @staticmethod
    cdef Hook create(void* function, void* next, int depth):
        cdef Hook hook = Hook.__new__(Hook)
        hook.function, hook.next, hook.depth = function, <void**>next, depth
        return hook


cdef class Slot:
    def insert(self, Hook hook not None):
        cdef list others = [other for other in self.hooks if other is not hook]
        self.arrange(sorted([*others, hook], key=depth_of))

    def remove(self, Hook hook not None):
        self.arrange([other for other in self.hooks if other is not hook])

    @property
    def target(self):
        """The address of the function that a call reaches first."""
        return <size_t>self.load()

    cdef void* load(self) except? NULL:
        return self.address[0]

    cdef int store(self, void* function) except -1:
        self.address[0] = function
        return 0

    cdef int arrange(self, list hooks) except -1:
        cdef void* current = self.load()
        cdef bint covered = False
        cdef Hook hook

        if not self.hooks or current == self.original:
            self.original = current
        elif current != (<Hook>self.hooks[0]).function:
            # Another tool has put itself in front and calls our first hook, which must stay first.
            covered = True
            hooks = [self.hooks[0], *[hook for hook in hooks if hook is not self.hooks[0]]]

        cdef void* target = self.original
        for hook in reversed(hooks):
            hook.next[0] = target
            target = hook.function
        if not covered and target != current:
            self.store(target)
        self.hooks = hooks
        return 0


cdef int depth_of(Hook hook):
    return hook.depth


cdef Slot slot_at(void* address, type kind=Slot):
    cdef Slot slot = slots.get(<size_t>address)
    if slot is None:
        slot = slots[<size_t>address] = kind()
        slot.address, slot.hooks = <void**>address, []
    return slot

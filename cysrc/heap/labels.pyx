# distutils: language = c++
# distutils: sources = cysrc/heap/cpython.c
"""Name references as steps of a Python expression, such as `.weight` or `['features']`.

The walk stores no names. For the few edges that a snapshot keeps, this reads the parent again and
matches its fields to the children by address. A step is appended to the expression for the parent,
unless it contains SUBJECT, which marks where that expression goes.
"""

import collections
import gc
import keyword
import types

cimport cython

from tensorscope._native.graph.index cimport NONE
from tensorscope._native.heap.cpython cimport (
    Py_SIZE,
    Py_TPFLAGS_HAVE_GC,
    Py_TYPE,
    PyAnySet_Check,
    PyCell_Check,
    PyCell_GET,
    PyDict_Check,
    PyDict_Next,
    PyList_Check,
    PyMemberDef,
    PySequence_Fast_ITEMS,
    PyTuple_Check,
    PyType_Check,
    PyType_IsSubtype,
    derives_from,
    ts_frame,
    ts_frame_caller,
    ts_frame_info,
    ts_frame_of,
    ts_frame_slot,
    ts_instance_dict,
    ts_read_frame,
    ts_slot_is_cell,
    ts_visit_inline_attributes,
)
from tensorscope._native.heap.ndarray cimport Array


cdef extern from "structmember.h":
    enum:
        T_OBJECT
        T_OBJECT_EX

SUBJECT = "\0"
cdef str DICT_VALUE = f"list({SUBJECT}.values())"
cdef str ELEMENT = f"list({SUBJECT})"
cdef str REFERENT = f"gc.get_referents({SUBJECT})"
cdef Py_ssize_t LONGEST_KEY = 200

cdef object MANAGED_BUFFER = type(gc.get_referents(memoryview(b""))[0])
cdef frozenset KEYWORDS = frozenset(keyword.kwlist)
cdef dict FRAME_PREFIXES = {
    types.FrameType: "",
    types.GeneratorType: ".gi_frame",
    types.CoroutineType: ".cr_frame",
    types.AsyncGeneratorType: ".ag_frame",
}


@cython.final
cdef class Labeller:
    """Call `request` for each child of one parent, then `answer_requests`.

    `getters` lists a class, a name and a function for each property that only returns a field.
    """

    def __init__(self, Arrays arrays not None, tuple getters not None):
        self.getters = getters
        self.arrays = arrays
        self.steps = {"": 0}

    cdef uint32_t number(self, str step) except? 0:
        if not step:
            return 0
        number = self.steps.get(step)
        if number is None:
            number = self.steps[step] = len(self.steps)
        return number

    cdef int request(self, PyObject* child) except -1:
        return self.requests.push(Request(child, Label(NONE, NONE), 0))

    cdef int queue_requests(self) except -1:
        """Of several references to one child, the first gets the first name."""
        cdef uint32_t* first
        cdef Py_ssize_t index
        for index in range(<Py_ssize_t>self.requests.size - 1, -1, -1):
            if self.requests[index].child:
                first = self.waiting.slot(self.requests[index].child)
                self.requests[index].next = first[0]
                first[0] = index + 1
                self.unanswered += 1
        return 0

    cdef bint wants(self, PyObject* child) noexcept:
        return child and self.waiting.get(child)

    cdef int offer(self, PyObject* child, str step, Py_ssize_t position=NONE) except -1:
        if not self.wants(child):
            return 0
        cdef uint32_t* first = self.waiting.slot(child)
        cdef Request* request = &self.requests[first[0] - 1]
        first[0] = request.next
        request.label = Label(self.number(step), position)
        self.unanswered -= 1
        return 0

    cdef int offer_attribute(self, PyObject* child, name) except -1:
        if not self.wants(child):
            return 0
        if str.isidentifier(name) and name not in KEYWORDS:
            return self.offer(child, f".{name}")
        return self.offer(child, f".__dict__[{name!r}]")

    cdef int answer_requests(self, PyObject* parent, str fallback) except -1:
        cdef Type* type
        cdef size_t index
        self.queue_requests()
        if parent and self.unanswered:
            type = Py_TYPE(parent)
            # In the walk's order, so that an attribute never swaps names with an array's base.
            ts_visit_inline_attributes(parent, offer_inline_attribute, <void*>self)
            self.read_builtin(parent)
        if parent and self.unanswered:
            self.offer(ts_instance_dict(parent), ".__dict__")
            self.offer(<PyObject*>type, ".__class__")
        if parent and self.unanswered:
            self.read_members(parent, type)
        if parent and self.unanswered and type.tp_flags & Py_TPFLAGS_HAVE_GC:
            if not type.tp_is_gc or type.tp_is_gc(parent):
                self.referents = 0
                type.tp_traverse(parent, offer_referent, <void*>self)
        # Another thread changed the parent since the walk, or it has no object any more.
        for index in range(self.requests.size):
            self.offer(self.requests[index].child, fallback)
            if not self.requests[index].child:
                self.requests[index].label.step = self.number(fallback)
        return 0

    cdef int read_builtin(self, PyObject* parent) except -1:
        cdef Type* type = Py_TYPE(parent)
        cdef Py_ssize_t index
        if PyList_Check(parent) or PyTuple_Check(parent):
            for index in range(Py_SIZE(parent)):
                self.offer(PySequence_Fast_ITEMS(parent)[index], "", index)
        elif PyDict_Check(parent):
            self.read_dict(parent)
        elif self.arrays.type and PyType_IsSubtype(type, self.arrays.type):
            self.offer((<Array*>parent).base, ".base")
            if self.unanswered:
                self.arrays.visit_elements(<Array*>parent, offer_element, <void*>self)
        elif PyAnySet_Check(parent):
            base = set if derives_from(type, set) else frozenset
            for index, item in enumerate(base.__iter__(<object>parent)):
                self.offer(<PyObject*>item, ELEMENT, index)
        elif derives_from(type, collections.deque):
            for index, item in enumerate(collections.deque.__iter__(<object>parent)):
                self.offer(<PyObject*>item, "", index)
        elif PyType_Check(parent):
            self.offer((<Type*>parent).tp_dict, ".__dict__")
            self.offer(<PyObject*>(<Type*>parent).tp_base, ".__base__")
        elif derives_from(type, memoryview):
            # It reaches the exporter through a managed buffer, which Python never shows.
            self.offer(self.requests[0].child, "")
        elif derives_from(type, MANAGED_BUFFER):
            self.offer(self.requests[0].child, ".obj")
        elif is_frame_or_generator(type):
            self.read_frame(parent)
        return 0

    cdef int read_dict(self, PyObject* parent) except -1:
        cdef Py_ssize_t cursor = 0, index = 0
        cdef PyObject* key
        cdef PyObject* value
        while self.unanswered and PyDict_Next(parent, &cursor, &key, &value):
            if self.wants(value):
                if type(<object>key) is int and 0 <= <object>key < NONE:
                    self.offer(value, "", <object>key)
                elif is_literal(<object>key, 2):
                    self.offer(value, f"[{<object>key!r}]")
                else:
                    self.offer(value, DICT_VALUE, index)
            self.offer(key, ELEMENT, index)
            index += 1
        return 0

    cdef int read_frame(self, PyObject* parent) except -1:
        cdef ts_frame* frame = ts_frame_of(parent)
        cdef PyObject* value
        cdef int index, counted
        if not frame:
            return 0
        cdef ts_frame_info info = ts_read_frame(frame)
        prefix = FRAME_PREFIXES[type(<object>parent)]
        for index in range(info.live_slots):
            value = ts_frame_slot(frame, index, &counted)
            if not self.wants(value):
                continue
            if index >= info.variables:
                self.offer(value, f"{prefix}.<operand>")
            else:
                self.offer(value, prefix + local_step(frame, index))
        self.offer(info.function, f"{prefix}.<function>")
        self.offer(info.locals, f"{prefix}.f_locals")
        self.offer(info.object, prefix)
        if not prefix:
            self.offer(ts_frame_caller(parent), ".f_back")
        return 0

    cdef int read_members(self, PyObject* parent, Type* type) except -1:
        """Slots, members of C structs, and fields behind harmless descriptors."""
        cdef PyMemberDef* member
        for owner, name, get in self.getters:
            if derives_from(type, owner) and not (PyCell_Check(parent) and not PyCell_GET(parent)):
                value = get(<object>parent)
                self.offer_attribute(<PyObject*>value, name)
        while type:
            member = type.tp_members
            while member and member.name:
                if member.type == T_OBJECT or member.type == T_OBJECT_EX:
                    self.offer_attribute(
                        (<PyObject**>(<char*>parent + member.offset))[0], member.name.decode()
                    )
                member += 1
            type = type.tp_base
        return 0


cdef str local_step(ts_frame* frame, int index):
    """The step from a frame to one of its variables, or to the cell that holds it."""
    cdef int counted
    name = (<tuple>ts_read_frame(frame).names)[index]
    if ts_slot_is_cell(frame, index) and PyCell_Check(ts_frame_slot(frame, index, &counted)):
        return f".<cells>[{name!r}]"
    return f".f_locals[{name!r}]"


cdef bint is_frame_or_generator(Type* type) except -1:
    for base in FRAME_PREFIXES:
        if <PyObject*>type == <PyObject*>base:
            return True
    return False


cdef bint is_literal(key, int depth) except -1:
    """Whether `repr(key)` is short, runs no user code, and evaluates to the key."""
    cls = type(key)
    if cls is str or cls is bytes:
        return len(key) <= LONGEST_KEY
    if cls is int:
        return key.bit_length() <= 128
    if cls is float:
        return key - key == 0
    if cls is tuple and depth and len(key) <= 8:
        for item in key:
            if not is_literal(item, depth - 1):
                return False
        return True
    return cls is bool or key is None


cdef int offer_inline_attribute(PyObject* name, PyObject* value, void* labeller) except -1:
    return (<Labeller>labeller).offer_attribute(value, <object>name)


cdef int offer_element(
    PyObject* element, Py_ssize_t index, PyObject* field, void* labeller
) except -1:
    if not len(<str>field):
        return (<Labeller>labeller).offer(element, ".flat", index)
    if (<Labeller>labeller).wants(element):
        (<Labeller>labeller).offer(element, f".flat[{index}]{<str>field}")
    return 0


cdef int offer_referent(PyObject* child, void* labeller) except -1:
    (<Labeller>labeller).referents += 1
    return (<Labeller>labeller).offer(child, REFERENT, (<Labeller>labeller).referents - 1)


def instance_attributes(instance):
    cdef PyObject* attributes = ts_instance_dict(<PyObject*>instance)
    if attributes and PyDict_Check(attributes):
        return <object>attributes
    copy = {}
    ts_visit_inline_attributes(<PyObject*>instance, copy_attribute, <void*>copy)
    return copy


cdef int copy_attribute(PyObject* name, PyObject* value, void* copy) except -1:
    (<dict>copy)[<object>name] = <object>value
    return 0


def code_of(owner):
    """The code that a frame or any kind of generator runs, or None if that is finished."""
    if not is_frame_or_generator(Py_TYPE(<PyObject*>owner)):
        raise TypeError("not a frame or generator")
    cdef ts_frame* frame = ts_frame_of(<PyObject*>owner)
    return <object>ts_read_frame(frame).code if frame else None

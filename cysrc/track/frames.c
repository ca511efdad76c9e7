#define Py_BUILD_CORE_MODULE 1
#include "frames.h"

#include "internal/pycore_frame.h"

#if PY_MINOR_VERSION >= 14
#include "internal/pycore_interpframe.h"
#endif

typedef _PyInterpreterFrame Frame;

static inline Frame *current_frame(PyThreadState *thread) {
    if (thread == NULL) {
        return NULL;
    }
#if PY_MINOR_VERSION >= 13
    return thread->current_frame;
#else
    return thread->cframe->current_frame;
#endif
}

static inline PyCodeObject *code_of(Frame *frame) {
#if PY_MINOR_VERSION >= 13
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* From 3.12 on, each entry from C into the interpreter leaves a frame that belongs to neither. */
static inline int runs_code(Frame *frame) { return frame->owner <= FRAME_OWNED_BY_FRAME_OBJECT; }

static inline ts_call call_in(Frame *frame) {
    ts_call call = {frame, frame == NULL ? NULL : code_of(frame)};
    return call;
}

int ts_can_read_frames(void) {
    PyFrameObject *object = PyEval_GetFrame();
    if (object == NULL || object->f_frame != current_frame(PyThreadState_Get())) {
        return 0;
    }
    PyCodeObject *code = PyFrame_GetCode(object);
    Py_DECREF(code);
    return code == code_of(object->f_frame);
}

ts_call ts_innermost_call(void) { return ts_innermost_call_of(PyGILState_GetThisThreadState()); }

ts_call ts_innermost_call_of(PyThreadState *thread) {
    Frame *frame = current_frame(thread);
    while (frame != NULL && _PyFrame_IsIncomplete(frame)) {
        frame = frame->previous;
    }
    return call_in(frame);
}

ts_call ts_outer_call(Frame *frame) {
    do {
        frame = frame->previous;
    } while (frame != NULL && !runs_code(frame));
    return call_in(frame);
}

int ts_has_started(Frame *frame) { return !_PyFrame_IsIncomplete(frame); }

int ts_instruction_offset(Frame *frame) {
    return _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
}

int ts_is_called_natively(PyObject *frame_object) {
    Frame *frame = ((PyFrameObject *)frame_object)->f_frame;
#if PY_MINOR_VERSION >= 12
    return frame->previous == NULL || !runs_code(frame->previous);
#else
    return frame->is_entry;
#endif
}

void *ts_peek_innermost(PyThreadState *thread, ts_copier copy) {
    Frame *frame = NULL;
#if PY_MINOR_VERSION >= 13
    copy(&thread->current_frame, &frame, sizeof frame);
#else
    _PyCFrame *native = NULL;
    if (copy(&thread->cframe, &native, sizeof native) && native != NULL) {
        copy(&native->current_frame, &frame, sizeof frame);
    }
#endif
    return frame;
}

ts_peeked ts_peek_frame(void *address, ts_copier copy) {
    ts_peeked found = {NULL, 0, NULL};
    Frame frame;
    if (!copy(address, &frame, offsetof(Frame, localsplus))) {
        return found;
    }
    found.previous = frame.previous;
    if (runs_code(&frame)) {
#if PY_MINOR_VERSION >= 13
        uintptr_t code, instruction = (uintptr_t)frame.instr_ptr;
        memcpy(&code, &frame.f_executable, sizeof code);
        code &= ~(uintptr_t)3; /* from 3.14 on, the low bits are tags */
#else
        uintptr_t code = (uintptr_t)frame.f_code, instruction = (uintptr_t)frame.prev_instr;
#endif
        found.code = (PyCodeObject *)code;
        found.offset = (int)(instruction - code - offsetof(PyCodeObject, co_code_adaptive));
    }
    return found;
}

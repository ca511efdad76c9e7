/* Reads the calling thread's Python stack, with or without the GIL.
 *
 * That is safe because only a thread itself changes its stack, its frames keep their code objects
 * alive, and the fields read here never change. No reference count is touched, and nothing is
 * remembered between calls.
 *
 * This is the hooks' only use of CPython's private headers. It is C because they are: from 3.14
 * on, MSVC rejects them in C++.
 */
#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Two words, so that it is returned in registers. Both are null past the end of the stack. */
typedef struct {
    struct _PyInterpreterFrame *frame;
    PyCodeObject *code;
} ts_call;

/* Whether the running interpreter lays frames out as its headers said. Needs the GIL. */
int ts_can_read_frames(void);

/* The innermost call that has started. */
ts_call ts_innermost_call(void);
/* The same for another thread, which needs the GIL. */
ts_call ts_innermost_call_of(PyThreadState *thread);
/* The call around this one. Few have not started, so ask that only of one that matters. */
ts_call ts_outer_call(struct _PyInterpreterFrame *frame);
int ts_has_started(struct _PyInterpreterFrame *frame);
/* The running instruction's place in the code object, in bytes. */
int ts_instruction_offset(struct _PyInterpreterFrame *frame);

/* False where one Python function called another directly. */
int ts_is_called_natively(PyObject *frame_object);

/* These read the stack of a thread that is running, through a function that fails on a bad
 * address. Whatever they give may be stale, and must be read in the same way. */
typedef int (*ts_copier)(const void *source, void *copy, size_t size);
typedef struct {
    PyCodeObject *code; /* null if the frame runs none */
    int offset;
    void *previous;
} ts_peeked;
void *ts_peek_innermost(PyThreadState *thread, ts_copier copy);
ts_peeked ts_peek_frame(void *frame, ts_copier copy);

#ifdef __cplusplus
}
#endif

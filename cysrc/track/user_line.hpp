// Reads the calling thread's Python stack, with or without the GIL.
//
// That is safe because only a thread itself changes its stack, its frames keep their code objects
// alive, and the fields read here never change. No reference count is touched, and nothing is
// remembered between calls. This is the hooks' only use of CPython's private headers.
#pragma once

#include <Python.h>

#ifndef Py_BUILD_CORE
#define Py_BUILD_CORE 1
#endif
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

namespace tensorscope {

// Code points, so that any str can be copied without a codec.
using Text = std::u32string;

inline Text text_of(PyObject* str) {
    Text text(PyUnicode_GET_LENGTH(str), 0);
    for (size_t i = 0; i < text.size(); ++i) text[i] = PyUnicode_READ_CHAR(str, i);
    return text;
}

// Needs the GIL.
inline PyObject* str_of(const Text& text) {
    return PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), text.size());
}

namespace frames {

using Frame = _PyInterpreterFrame;

inline Frame* first_complete(Frame* frame) {
    while (frame && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
    return frame;
}

// From 3.12 on, each entry from C into the interpreter leaves a frame that belongs to neither.
inline bool runs_code(Frame* frame) { return frame->owner <= FRAME_OWNED_BY_FRAME_OBJECT; }

inline Frame* current() {
    PyThreadState* thread = PyGILState_GetThisThreadState();
    if (!thread) return nullptr;
#if PY_VERSION_HEX >= 0x030D0000
    return thread->current_frame;
#else
    return thread->cframe->current_frame;
#endif
}

inline PyCodeObject* code_of(Frame* frame) {
#if PY_VERSION_HEX >= 0x030D0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

// False where one Python function called another directly.
inline bool is_called_natively(Frame* frame) {
#if PY_VERSION_HEX >= 0x030C0000
    return !frame->previous || !runs_code(frame->previous);
#else
    return frame->is_entry;
#endif
}

}  // namespace frames

// Whether the running interpreter lays frames out as its headers said. Needs the GIL.
inline bool can_read_frames() {
    PyFrameObject* frame = PyEval_GetFrame();
    if (!frame || frame->f_frame != frames::current()) return false;
    PyCodeObject* code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return code == frames::code_of(frame->f_frame);
}

// Where a thread is. Valid only until that thread returns to Python.
struct Position {
    PyCodeObject* code;       // of the user's innermost frame, else of the innermost; may be null
    int instruction;          // within `code`
    bool is_users;
    PyCodeObject* innermost;
};

template <typename IsLibrary>
Py_ALWAYS_INLINE inline Position find_user_position(IsLibrary is_library) {
    using namespace frames;
    Frame* const top = first_complete(current());
    if (!top) return {};
    for (Frame* frame = top; frame; frame = frame->previous) {
        if (runs_code(frame) && !is_library(code_of(frame)) && !_PyFrame_IsIncomplete(frame)) {
            return {code_of(frame), _PyInterpreterFrame_LASTI(frame), true, code_of(top)};
        }
    }
    return {code_of(top), _PyInterpreterFrame_LASTI(top), false, code_of(top)};
}

// Tells libraries' code from the user's by parts of its file name.
struct Markers {
    std::vector<Text> libraries;
    // Files whose top-level statements are the user's, whatever `libraries` says.
    std::vector<Text> cell_bodies;

    bool is_library(PyCodeObject* code) const {
        const Text file = text_of(code->co_filename);
        const auto matches = [&](const Text& marker) { return file.find(marker) != Text::npos; };
        const bool top_level = !(code->co_flags & CO_NEWLOCALS);
        if (top_level && std::any_of(cell_bodies.begin(), cell_bodies.end(), matches)) return false;
        return std::any_of(libraries.begin(), libraries.end(), matches);
    }
};

// A position, copied out of its code objects so that it can outlive them.
struct Line {
    Text file;
    int number;  // not positive if unknown
    bool is_users;
    Text function;  // the innermost

    bool operator<(const Line& other) const {
        return std::tie(number, is_users, function, file) <
               std::tie(other.number, other.is_users, other.function, other.file);
    }
};

inline Line line_at(const Position& position) {
    if (!position.code) return {};
    // PyCode_Addr2Line would read tables that a debugger in another thread may be filling.
    const int offset = position.instruction * static_cast<int>(sizeof(_Py_CODEUNIT));
    int number, unused;
    PyCode_Addr2Location(position.code, offset, &number, &unused, &unused, &unused);
    return {text_of(position.code->co_filename), number, position.is_users,
            text_of(position.innermost->co_qualname)};
}

}  // namespace tensorscope

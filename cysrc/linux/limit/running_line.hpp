// Finds the user's line in another thread, without the GIL and without stopping that thread.
//
// Frames come and go meanwhile, so everything is copied by the kernel, and checked.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include "track/user_line.hpp"

namespace tensorscope {

class RunningLine {
  public:
    RunningLine() { memory_ = open("/proc/self/mem", O_RDONLY | O_CLOEXEC); }
    ~RunningLine() { close_memory(); }

    static void close_memory() { close(std::exchange(memory_, -1)); }

    // In this thread, or else in one that started after it. Nothing if no code of the user's is
    // running, or the stack changed under the search.
    std::optional<Line> of(PyThreadState* thread, const Markers& markers) const {
        for (int count = 0; thread && count < kMostThreads; ++count) {
            if (const std::optional<Line> line = within(thread, markers)) {
                return line->number > 0 ? line : std::nullopt;
            }
            if (!copy(&thread->prev, &thread, sizeof thread)) break;
        }
        return {};
    }

  private:
    static constexpr int kDeepest = 200, kMostThreads = 16;
    static constexpr size_t kLongestName = 4096, kLargestTable = 1 << 20;

    static std::optional<Line> within(PyThreadState* thread, const Markers& markers) {
        void* address = ts_peek_innermost(thread, copy);
        for (int depth = 0; address && depth < kDeepest; ++depth) {
            const ts_peeked frame = ts_peek_frame(address, copy);
            address = frame.previous;
            PyCodeObject code;
            if (!frame.code || !copy_object(frame.code, &PyCode_Type, code)) continue;
            const Text file = copy_text(code.co_filename);
            if (file.empty() || markers.is_library(file, code.co_flags)) continue;
            return Line{file, line_number(code, frame.offset), true, {}};
        }
        return {};
    }

    static int copy(const void* source, void* target, size_t size) {
        return pread(memory_, target, size, reinterpret_cast<off_t>(source)) == ssize_t(size);
    }

    template <typename Object>
    static bool copy_object(const void* source, PyTypeObject* type, Object& object) {
        return copy(source, &object, sizeof object) &&
               reinterpret_cast<PyObject*>(&object)->ob_type == type;
    }

    static Text copy_text(PyObject* str) {
        PyASCIIObject head;
        if (!copy_object(str, &PyUnicode_Type, head) || !head.state.compact) return {};
        const size_t width = head.state.kind, length = head.length;
        if (length > kLongestName || (width != 1 && width != 2 && width != 4)) return {};
        const size_t start = head.state.ascii ? sizeof head : sizeof(PyCompactUnicodeObject);
        std::vector<char> units(width * length);
        if (!copy(reinterpret_cast<char*>(str) + start, units.data(), units.size())) return {};
        Text text(length, 0);
        for (size_t i = 0; i < length; ++i) text[i] = PyUnicode_READ(width, units.data(), i);
        return text;
    }

    // CPython's own reader trusts the table. Its format is in InternalDocs/code_objects.md: each
    // entry starts with the only byte that has its top bit set, which gives a form and a length.
    static int line_number(const PyCodeObject& code, int offset) {
        PyVarObject head;
        if (offset < 0 || !copy_object(code.co_linetable, &PyBytes_Type, head)) return 0;
        std::vector<uint8_t> table(std::min<size_t>(head.ob_size, kLargestTable));
        const char* bytes = reinterpret_cast<char*>(code.co_linetable);
        if (!copy(bytes + offsetof(PyBytesObject, ob_sval), table.data(), table.size())) return 0;
        int line = code.co_firstlineno;
        for (size_t at = 0; at < table.size(); ++at) {
            if (!(table[at] & 0x80)) continue;
            const int form = table[at] >> 3 & 15;
            if (form == PY_CODE_LOCATION_INFO_NO_COLUMNS || form == PY_CODE_LOCATION_INFO_LONG) {
                line += signed_number(table, at + 1);
            } else if (form > PY_CODE_LOCATION_INFO_ONE_LINE0 && form != PY_CODE_LOCATION_INFO_NONE) {
                line += form - PY_CODE_LOCATION_INFO_ONE_LINE0;
            }
            offset -= 2 * ((table[at] & 7) + 1);
            if (offset < 0) return form == PY_CODE_LOCATION_INFO_NONE ? 0 : line;
        }
        return 0;
    }

    // Six bits to a byte, the lowest first, with the sign in the very lowest.
    static int signed_number(const std::vector<uint8_t>& table, size_t at) {
        int value = 0;
        for (int shift = 0; at < table.size() && shift < 24; shift += 6) {
            value |= (table[at] & 63) << shift;
            if (!(table[at++] & 64)) break;
        }
        return value & 1 ? -(value >> 1) : value >> 1;
    }

    static inline int memory_ = -1;
};

}  // namespace tensorscope

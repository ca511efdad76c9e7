// Reads the system's figures from files such as /proc/self/status. It allocates nothing.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

namespace tensorscope {

constexpr int64_t kKiB = 1024, kMB = 1'000'000;

class Figures {
  public:
    explicit Figures(const std::string& path) {
        const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
        const ssize_t count = file < 0 ? -1 : read(file, text_, sizeof text_ - 1);
        if (file >= 0) close(file);
        text_[count > 0 ? count : 0] = '\0';
    }

    explicit operator bool() const { return text_[0]; }

    // The number after a line's first word, or 0. The empty word stands for a file of one number.
    int64_t operator[](const char* word) const {
        const size_t length = std::strlen(word);
        for (const char* line = text_; line; line = next_line(line)) {
            const bool is_start = std::strncmp(line, word, length) == 0;
            if (is_start && (!length || line[length] == ' ' || line[length] == '\t')) {
                return std::strtoll(line + length, nullptr, 10);
            }
        }
        return 0;
    }

  private:
    static const char* next_line(const char* line) {
        const char* end = std::strchr(line, '\n');
        return end ? end + 1 : nullptr;
    }

    char text_[8192];
};

// What is resident and no file's. A file's pages are given up whenever memory is short.
inline int64_t unreclaimable_bytes(const Figures& status) {
    return kKiB * (status["VmRSS:"] - status["RssFile:"]);
}

}  // namespace tensorscope

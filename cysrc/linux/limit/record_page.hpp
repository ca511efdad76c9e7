// The text of a record. docs/limit.md has its format, and tensorscope/model/record.py reads it.
#pragma once

#include <cstdio>
#include <deque>

#include "meter.hpp"
#include "track/user_line.hpp"

namespace tensorscope {

struct Place {
    Text file;
    int cell = 0, line = 0;  // 0 if unknown

    auto key() const { return std::tie(cell, line, file); }
    bool operator<(const Place& other) const { return key() < other.key(); }
    bool operator!=(const Place& other) const { return key() != other.key(); }
};

struct RecordPage {
    // One page is written whole or not at all, even by a process that is being killed.
    static constexpr size_t kSize = 4096;
    static constexpr size_t kMostLines = 5, kMostSeconds = 60;

    int cell = 0;
    Text cell_id;
    Place place;
    Level level;
    std::deque<int64_t> timeline;
    std::vector<std::pair<Place, uint64_t>> lines;

    std::string text() const {
        std::string peaks, holders;
        for (int64_t peak : timeline) append(peaks, std::to_string(peak));
        for (const auto& [where, nbytes] : lines) {
            append(holders, object({{"site", site(where)}, {"nbytes", count(nbytes)}}));
        }
        const std::string limit = object({{"source", '"' + level.source + '"'},
                                          {"nbytes", count(level.limit)},
                                          {"room_bytes", count(level.room)}});
        std::string body = object({{"pid", count(getpid())},
                                   {"time", count(std::time(nullptr))},
                                   {"cell", optional(cell)},
                                   {"cell_id", quoted(cell_id, 80)},
                                   {"site", place != Place{} ? site(place) : "null"},
                                   {"resident_bytes", count(level.resident)},
                                   {"limit", level.limit ? limit : "null"},
                                   {"timeline", '[' + peaks + ']'},
                                   {"lines", '[' + holders + ']'}});
        char head[] = "tensorscope record 1 00000000\n";
        body.resize(kSize - std::strlen(head), ' ');
        std::snprintf(head, sizeof head, "tensorscope record 1 %08x\n", adler32(body));
        return head + body;
    }

  private:
    static void append(std::string& items, const std::string& item) {
        items += items.empty() ? item : ',' + item;
    }

    static std::string object(std::initializer_list<std::pair<std::string, std::string>> fields) {
        std::string items;
        for (const auto& [name, value] : fields) append(items, '"' + name + "\":" + value);
        return '{' + items + '}';
    }

    static std::string count(int64_t value) { return std::to_string(std::max<int64_t>(value, 0)); }
    static std::string optional(int value) { return value > 0 ? count(value) : "null"; }

    static std::string site(const Place& place) {
        return object({{"file", quoted(place.file, 360)},
                       {"cell", optional(place.cell)},
                       {"line", optional(place.line)}});
    }

    // A text that is too long loses its beginning.
    static std::string quoted(const Text& text, size_t longest) {
        if (text.empty()) return "null";
        std::string tail;
        for (auto each = text.rbegin(); each != text.rend(); ++each) {
            tail.insert(0, tail.size() < longest ? escaped(*each) : "...");
            if (tail.size() >= longest && tail.compare(0, 3, "...") == 0) break;
        }
        return '"' + tail + '"';
    }

    static std::string escaped(char32_t code) {
        if (code >= ' ' && code <= '~' && code != '"' && code != '\\') return {char(code)};
        if (code > 0xFFFF) return escaped(0xD7C0 + (code >> 10 & 0x7FF)) + escaped(0xDC00 + code % 1024);
        char text[7];
        std::snprintf(text, sizeof text, "\\u%04x", unsigned(code));
        return text;
    }

    static uint32_t adler32(const std::string& text) {
        uint64_t low = 1, high = 0;
        for (const unsigned char byte : text) high += low += byte;
        return high % 65521 << 16 | low % 65521;
    }
};

}  // namespace tensorscope

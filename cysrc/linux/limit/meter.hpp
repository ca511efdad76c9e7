// How near the process is to its limits. Any thread may ask, with or without the GIL.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "batches.hpp"
#include "children.hpp"

namespace tensorscope {

// tensorscope/capture/gauges.py describes these two.
struct Term {
    std::string path, word;
    int64_t factor;
};

struct Gauge {
    std::string source;
    int64_t limit, margin, base;
    std::vector<Term> terms;  // without any, the process and its children are what is used
};

struct Level {
    int64_t resident = 0;
    int64_t used = 0;  // by the process and its children
    // Of the gauge with the least room.
    std::string source;
    int64_t limit = 0, margin = 0, room = INT64_MAX / 4;
};

class Meter {
  public:
    void set_gauges(std::vector<Gauge> gauges) {
        const std::lock_guard<std::mutex> guard(mutex_);
        gauges_ = std::move(gauges);
    }

    // This is slower than `read`, which uses its result.
    void measure_children() {
        const std::unique_lock<std::mutex> guard(children_mutex_, std::try_to_lock);
        if (!guard) return;
        children_bytes_ = children_.measure();
        batch_bytes_ = batches_.measure(children_.are_any());
    }

    Level read() {
        const std::lock_guard<std::mutex> guard(mutex_);
        const Figures status("/proc/self/status");
        Level level;
        level.resident = kKiB * status["VmRSS:"];
        level.used = unreclaimable_bytes(status) + code_bytes(status) + children_bytes_;
        level.used += std::max<int64_t>(batch_bytes_ - kKiB * status["RssShmem:"], 0);
        for (const Gauge& gauge : gauges_) {
            int64_t room = gauge.base - (gauge.terms.empty() ? level.used : 0);
            if (add_terms(gauge, room) && room < level.room) {
                level = {level.resident, level.used, gauge.source, gauge.limit, gauge.margin, room};
            }
        }
        return level;
    }

  private:
    // False if a file cannot be read.
    static bool add_terms(const Gauge& gauge, int64_t& room) {
        for (auto term = gauge.terms.begin(); term != gauge.terms.end();) {
            const std::string& path = term->path;
            const Figures figures(path);
            if (!figures) return false;
            for (; term != gauge.terms.end() && term->path == path; ++term) {
                room += term->factor * figures[term->word.c_str()];
            }
        }
        return true;
    }

    // Libraries count against a limit on resident memory, and mapped data does not. The system has
    // one figure for both, so it is taken for code only when a library has just been loaded.
    int64_t code_bytes(const Figures& status) {
        const int64_t mapped = status["VmExe:"] + status["VmLib:"], resident = status["RssFile:"];
        if (mapped != mapped_code_) resident_code_ = std::min(resident, mapped);
        mapped_code_ = mapped;
        return kKiB * std::min(resident_code_, resident);
    }

    std::mutex mutex_, children_mutex_;
    std::vector<Gauge> gauges_;
    Children children_;
    Batches batches_;
    std::atomic<int64_t> children_bytes_{0}, batch_bytes_{0};
    int64_t mapped_code_ = 0, resident_code_ = 0;
};

}  // namespace tensorscope

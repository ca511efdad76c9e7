// Keeps the record up to date, from a thread that never needs the GIL.
#pragma once

#include <sys/stat.h>

#include <system_error>

#include "linux/sampler.hpp"
#include "record_page.hpp"
#include "running_line.hpp"

namespace tensorscope {

class Scribe {
  public:
    // Throws if the file cannot be written, or no thread can be started.
    Scribe(int file, Meter& meter, Markers markers, void* live_lines)
        : file_(file),
          meter_(meter),
          markers_(std::move(markers)),
          live_lines_(reinterpret_cast<LiveLines (*)()>(live_lines)) {
        fstat(file, &identity_);
        measure();
        if (!write()) throw std::system_error(error_, std::generic_category());
        ticker_ = std::make_unique<Ticker>([this] { return tick(); });
    }

    // Says that the lines of a file are those of a cell, with so many others above them.
    void name_file(Text file, int cell, int lines_above, bool is_generated) {
        const Guard guard(mutex_);
        if (is_generated && !files_.count(file)) markers_.cell_bodies.push_back(file);
        files_[file] = {cell, lines_above};
    }

    // The thread to follow, or null while no cell runs. The cell is 0 outside a shell.
    void follow(PyThreadState* thread, int cell, Text cell_id) {
        const Guard guard(mutex_);
        thread_ = thread;
        page_.cell = cell;
        page_.cell_id = std::move(cell_id);
        page_.place = {{}, cell, 0};
        write();
        ticker_->wake();
    }

    int error() const { return error_; }

  private:
    using Guard = std::lock_guard<std::mutex>;
    static constexpr int kMostMisses = 5;  // fewer may be stacks that changed while they were read
    static constexpr Ticker::Pause kRunning{20}, kIdle{250}, kBetweenLines{100};

    Ticker::Pause tick() {
        meter_.measure_children();
        const Guard guard(mutex_);
        bool has_changed = false;
        const std::optional<Line> line = running_.of(thread_, markers_);
        misses_ = line ? 0 : std::min(misses_ + 1, kMostMisses);
        if (line || misses_ == kMostMisses) {
            const Place place = line ? place_of(*line) : Place{{}, page_.cell, 0};
            has_changed = place != std::exchange(page_.place, place);
        }
        const int64_t resident = Sampler::resident_bytes();
        if (std::abs(resident - page_.level.resident) >= kMB || Clock::now() >= next_second_) {
            measure();
            has_changed = true;
        }
        if (has_changed) write();
        return thread_ ? kRunning : kIdle;
    }

    void measure() {
        const auto now = Clock::now();
        page_.level = meter_.read();
        if (now >= next_second_) {
            next_second_ = now + std::chrono::seconds(1);
            page_.timeline.push_back(0);
            if (page_.timeline.size() > RecordPage::kMostSeconds) page_.timeline.pop_front();
        }
        page_.timeline.back() = std::max(page_.timeline.back(), page_.level.resident);
        if (now >= next_lines_) {
            next_lines_ = now + kBetweenLines;
            find_largest_lines();
        }
    }

    void find_largest_lines() {
        std::map<Place, uint64_t> totals;
        for (const auto& [line, nbytes] : live_lines_()) totals[place_of(line)] += nbytes;
        page_.lines.resize(std::min(totals.size(), RecordPage::kMostLines));
        std::partial_sort_copy(totals.begin(), totals.end(), page_.lines.begin(), page_.lines.end(),
                               [](const auto& a, const auto& b) { return a.second > b.second; });
    }

    Place place_of(const Line& line) const {
        const auto found = files_.find(line.file);
        if (found == files_.end()) return {line.file, 0, line.number};
        const auto [cell, above] = found->second;
        return {line.file, cell, above < 0 ? 0 : above + line.number};
    }

    // A program may close descriptors that are not its own, and then get their numbers again.
    bool write() {
        struct stat now = {};
        fstat(file_, &now);
        const bool is_ours = now.st_dev == identity_.st_dev && now.st_ino == identity_.st_ino;
        const ssize_t count = is_ours ? pwrite(file_, page_.text().data(), RecordPage::kSize, 0) : 0;
        error_ = count == RecordPage::kSize ? 0 : !is_ours ? EBADF : count < 0 ? errno : ENOSPC;
        return !error_;
    }

    const int file_;
    struct stat identity_ = {};
    Meter& meter_;
    Markers markers_;
    LiveLines (*const live_lines_)();
    RunningLine running_;
    std::atomic<int> error_{0};

    std::mutex mutex_;
    std::map<Text, std::pair<int, int>> files_;
    PyThreadState* thread_ = nullptr;
    int misses_ = 0;
    RecordPage page_;
    Clock::time_point next_second_, next_lines_;
    std::unique_ptr<Ticker> ticker_;  // last, so that it ends first
};

}  // namespace tensorscope

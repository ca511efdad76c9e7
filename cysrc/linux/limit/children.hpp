// The memory that this process's descendants have to themselves.
#pragma once

#include <dirent.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "figures.hpp"
#include "pace.hpp"

namespace tensorscope {

// A forked child's resident size includes all that it shares with its parent. Telling the two
// apart takes a walk of its page tables, so that is done for one child at a time, now and then.
class Children {
  public:
    bool are_any() const { return !children_.empty(); }

    int64_t measure() {
        siginfo_t unused;
        if (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) != 0) {
            children_.clear();
            strangers_.clear();
            return 0;
        }
        listing_.when_due([&] { return list(); });
        walking_.when_due([&] { return walk_stalest(); });
        int64_t total = 0;
        for (auto& [pid, child] : children_) {
            total += std::max<int64_t>(resident_bytes(pid) - child.shared, 0);
        }
        return total;
    }

  private:
    struct Child {
        int64_t shared;
        Clock::time_point walked;
    };
    static constexpr std::chrono::milliseconds kYoung{50};

    static Figures file_of(pid_t pid, const char* name) {
        return Figures("/proc/" + std::to_string(pid) + name);
    }

    static int64_t resident_bytes(pid_t pid) { return unreclaimable_bytes(file_of(pid, "/status")); }

    // Not every system lists a process's children, but each names a process's parent.
    // Returns whether their number has changed.
    bool list() {
        const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc"), closedir);
        std::map<pid_t, Child> children;
        std::set<pid_t> strangers;
        std::map<pid_t, pid_t> parents;  // of those that are new
        while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
            const pid_t pid = std::atoi(entry->d_name);
            if (children_.count(pid)) {
                children[pid] = children_[pid];
            } else if (strangers_.count(pid)) {
                strangers.insert(pid);
            } else if (pid) {
                parents[pid] = file_of(pid, "/status")["PPid:"];
            }
        }
        for (auto [pid, ancestor] : parents) {
            for (size_t hops = 0; hops < parents.size(); ++hops) {
                if (ancestor == getpid() || !parents.count(ancestor)) break;
                ancestor = parents.at(ancestor);
            }
            if (ancestor == getpid() || children.count(ancestor)) {
                children[pid] = {resident_bytes(pid), Clock::now()};
            } else {
                strangers.insert(pid);
            }
        }
        children_.swap(children);
        strangers_.swap(strangers);
        return children.size() != children_.size();
    }

    // Between vfork and exec, a child's figures are its parent's. Containers may forbid asking, so
    // a young child is left alone too.
    static bool borrows_our_memory(pid_t pid) {
        return syscall(SYS_kcmp, getpid(), pid, /*KCMP_VM*/ 1, 0, 0) == 0;
    }

    // Returns whether the figure has changed much.
    bool walk_stalest() {
        const auto stalest = std::min_element(
            children_.begin(), children_.end(),
            [](const auto& a, const auto& b) { return a.second.walked < b.second.walked; });
        if (stalest == children_.end() || Clock::now() < stalest->second.walked + kYoung) {
            return false;
        }
        auto& [pid, child] = *stalest;
        const int64_t before = resident_bytes(pid), shared = child.shared;
        if (const Figures pages = file_of(pid, "/smaps_rollup"); pages && !borrows_our_memory(pid)) {
            child.shared = std::max<int64_t>(before - kKiB * pages["Private_Dirty:"], 0);
        }
        child.walked = Clock::now();
        return shared - child.shared > 10 * kMB;
    }

    std::map<pid_t, Child> children_;
    std::set<pid_t> strangers_;
    Pace listing_, walking_;
};

}  // namespace tensorscope

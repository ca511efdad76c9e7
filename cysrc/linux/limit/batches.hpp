// The tensors that other processes have handed to this one, as a DataLoader's workers do.
//
// Those are shared memory. Until they are read they are in no process's resident size.
#pragma once

#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "pace.hpp"

namespace tensorscope {

class Batches {
  public:
    int64_t measure(bool has_children) {
        if (has_children || nbytes_) {
            pace_.when_due([&] {
                const int64_t before = std::exchange(nbytes_, mapped_bytes());
                return nbytes_ > before;
            });
        }
        return nbytes_;
    }

  private:
    static int64_t mapped_bytes() {
        const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                         std::fclose);
        int64_t total = 0;
        char line[512];
        while (maps && std::fgets(line, sizeof line, maps.get())) {
            unsigned long start, end;
            if (std::strstr(line, " /dev/shm/torch_") &&
                std::sscanf(line, "%lx-%lx", &start, &end) == 2) {
                total += end - start;
            }
        }
        return total;
    }

    Pace pace_;
    int64_t nbytes_ = 0;
};

}  // namespace tensorscope

// A library that keeps memory in each of the usual ways, and that can lose some.
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace hoard {

struct Store {
    virtual ~Store() = default;
};

struct Flat : Store {
    std::vector<char> bytes;
};

struct Tree : Store {
    std::map<long, std::string> entries;
};

struct Chain : Store {
    std::list<std::string> links;
};

struct Sharer : Store {
    std::shared_ptr<Flat> shared;
};

std::vector<std::vector<char>> registry;

}  // namespace hoard

using namespace hoard;

extern "C" {

Store* flat(size_t nbytes, size_t spare) {
    auto* store = new Flat;
    store->bytes.reserve(nbytes + spare);
    store->bytes.resize(nbytes, 1);
    return store;
}

// Another thread fills it, and so from another arena.
Store* tree(size_t nbytes, size_t) {
    auto* store = new Tree;
    std::thread([&] {
        for (size_t key = 0; key < nbytes / 288; ++key) store->entries[key].assign(199, 'x');
    }).join();
    return store;
}

Store* chain(size_t nbytes, size_t) {
    auto* store = new Chain;
    store->links.assign(nbytes / 272, std::string(199, 'x'));
    return store;
}

Store* sharer(size_t nbytes, Sharer* other) {
    auto* store = new Sharer;
    store->shared = other ? other->shared : std::make_shared<Flat>();
    store->shared->bytes.resize(other ? store->shared->bytes.size() : nbytes, 1);
    return store;
}

void destroy(Store* store) { delete store; }
void keep(size_t nbytes) { registry.emplace_back(nbytes, 1); }

void lose(size_t nbytes) {
    asm volatile("" : : "r"(std::memset(std::malloc(nbytes), 1, nbytes)) : "memory");
}

void use_briefly(size_t nbytes) {
    std::vector<char> bytes(nbytes, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    asm volatile("" : : "r"(bytes.data()) : "memory");
}

void churn(volatile int* should_stop) {
    for (unsigned turn = 0; !*should_stop; ++turn) {
        void* volatile block = std::malloc(2000 + turn % 50000);
        std::this_thread::yield();
        std::free(block);
    }
}
}

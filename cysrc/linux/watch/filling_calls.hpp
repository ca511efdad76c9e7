// Stand-ins for the C library's calls that have the system fill a buffer.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>

#include "pages.hpp"

namespace tensorscope {
namespace filling_calls {

template <typename Call>
ssize_t into(void* buffer, size_t nbytes, Call call) {
    pages::Filling filling(buffer, nbytes);
    const ssize_t result = call();
    filling.filled(std::min<size_t>(std::max<ssize_t>(result, 0), nbytes));
    return result;
}

template <typename Call>
ssize_t into_each(const iovec* parts, ssize_t count, Call call, ssize_t before = 0) {
    constexpr ssize_t kMostParts = 1024;  // the system refuses more
    if (count <= 0 || count > kMostParts || !parts || !pages::is_trapping) return call();
    const ssize_t nbytes = parts->iov_len;
    pages::Filling filling(parts->iov_base, nbytes);
    const ssize_t result = into_each(parts + 1, count - 1, call, before + nbytes);
    filling.filled(std::min(std::max<ssize_t>(result - before, 0), nbytes));
    return result;
}

static ssize_t on_read(int file, void* buffer, size_t nbytes) {
    return into(buffer, nbytes, [&] { return read(file, buffer, nbytes); });
}

static ssize_t on_pread(int file, void* buffer, size_t nbytes, off_t offset) {
    return into(buffer, nbytes, [&] { return pread(file, buffer, nbytes, offset); });
}

static ssize_t on_readv(int file, const iovec* parts, int count) {
    return into_each(parts, count, [&] { return readv(file, parts, count); });
}

static ssize_t on_preadv(int file, const iovec* parts, int count, off_t offset) {
    return into_each(parts, count, [&] { return preadv(file, parts, count, offset); });
}

static ssize_t on_preadv2(int file, const iovec* parts, int count, off_t offset, int flags) {
    return into_each(parts, count, [&] { return preadv2(file, parts, count, offset, flags); });
}

static ssize_t on_recv(int socket, void* buffer, size_t nbytes, int flags) {
    return into(buffer, nbytes, [&] { return recv(socket, buffer, nbytes, flags); });
}

static ssize_t on_recvfrom(int socket, void* buffer, size_t nbytes, int flags, sockaddr* sender,
                           socklen_t* length) {
    const auto call = [&] { return recvfrom(socket, buffer, nbytes, flags, sender, length); };
    return into(buffer, nbytes, call);
}

static ssize_t on_recvmsg(int socket, msghdr* message, int flags) {
    const auto call = [&] { return recvmsg(socket, message, flags); };
    return message ? into_each(message->msg_iov, message->msg_iovlen, call) : call();
}

static size_t on_fread(void* buffer, size_t size, size_t count, FILE* stream) {
    pages::Filling filling(buffer, size * count);
    const size_t result = fread(buffer, size, count, stream);
    filling.filled(result * size);
    return result;
}

}  // namespace filling_calls
}  // namespace tensorscope

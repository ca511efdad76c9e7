/* Read memory that may not be there. The kernel does the copy, and reports a bad address as an
 * error instead of a crash. */
#pragma once

#include <stddef.h>

#ifdef _WIN32
/* Without these, windows.h defines min, max and other common words as macros. */
#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

static int ts_open_channel(int channel[2]) {
    channel[0] = channel[1] = 0;
    return 0;
}

static void ts_close_channel(int channel[2]) {}

static size_t ts_copy_safely(int channel[2], const void *source, void *copy, size_t size) {
    SIZE_T copied = 0;
    return ReadProcessMemory(GetCurrentProcess(), source, copy, size, &copied) ? copied : 0;
}

#else
#include <unistd.h>

static int ts_open_channel(int channel[2]) { return pipe(channel); }

static void ts_close_channel(int channel[2]) {
    close(channel[0]);
    close(channel[1]);
}

/* `size` must not exceed a page, so that the write cannot block. Returns the bytes copied. */
static size_t ts_copy_safely(int channel[2], const void *source, void *copy, size_t size) {
    ssize_t written = write(channel[1], source, size);
    return written > 0 && read(channel[0], copy, (size_t)written) == written ? (size_t)written : 0;
}
#endif

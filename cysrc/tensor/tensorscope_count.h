/* An intrusive count in one atomic word. Compiles as C and as C++.
 *
 *   63      56 55                28 27                 0
 *   [  tally  ][       held        ][      manual      ]
 *
 * `held` references belong to handles, slices and exports; `manual` ones to whoever called incref.
 * Each kind is given back separately, so a surplus decref cannot take a handle's reference.
 * `tally` counts every increment and carries into `laps`, so totals cost no second atomic.
 * Zero is final: a count that has reached it never rises again.
 */
#ifndef TENSORSCOPE_COUNT_H
#define TENSORSCOPE_COUNT_H

#include <stdint.h>

/* ts_replace stores `desired` if the word equals `*seen`, and otherwise updates `*seen`. */
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>

static inline uint64_t ts_load(uint64_t *word) {
    return (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, 0, 0);
}

static inline int ts_replace(uint64_t *word, uint64_t *seen, uint64_t desired) {
    uint64_t expected = *seen;
    *seen = (uint64_t)_InterlockedCompareExchange64((volatile __int64 *)word, desired, expected);
    return *seen == expected;
}

#define TS_PEEK(word) (*(volatile uint64_t *)(word))
#define TS_POKE(word, value) (*(volatile uint64_t *)(word) = (value))
#else
static inline uint64_t ts_load(uint64_t *word) {
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static inline int ts_replace(uint64_t *word, uint64_t *seen, uint64_t desired) {
    return __atomic_compare_exchange_n(word, seen, desired, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

#define TS_PEEK(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define TS_POKE(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)
#endif

/* Returns the new value. */
static inline uint64_t ts_add(uint64_t *word, int64_t amount) {
    uint64_t seen = ts_load(word);
    while (!ts_replace(word, &seen, seen + (uint64_t)amount)) {
    }
    return seen + (uint64_t)amount;
}

/* Each kind of reference is named by the position of its field. */
typedef enum { TS_MANUAL = 0, TS_HELD = 28 } ts_kind;

enum { TS_TALLY = 56, TS_LAP = 256, TS_MOST = (1 << 28) - 1, TS_REFUSED = -1 };

typedef struct {
    uint64_t word;
    uint64_t laps;
    /* What `word` probably is. Reading that itself, just after an atomic write to it, is slow.
     * It is written before the word, since afterwards another thread may free the count. */
    uint64_t guess;
} ts_count;

static inline int64_t ts_field(uint64_t word, ts_kind kind) {
    return (int64_t)((word >> kind) & TS_MOST);
}

static inline int64_t ts_total(uint64_t word) {
    return ts_field(word, TS_MANUAL) + ts_field(word, TS_HELD);
}

static inline int64_t ts_increments(ts_count *count, uint64_t word) {
    return (int64_t)(ts_load(&count->laps) * TS_LAP + (word >> TS_TALLY));
}

static inline int ts_is_closed(uint64_t word, ts_kind kind) {
    return ts_total(word) == 0 || ts_field(word, kind) == TS_MOST;
}

/* Returns the new total, or TS_REFUSED if the count is zero or the field is full. */
static inline int64_t ts_take(ts_count *count, ts_kind kind) {
    uint64_t word = TS_PEEK(&count->guess), next;
    do {
        if (ts_is_closed(word, kind) && ts_is_closed(word = ts_load(&count->word), kind)) {
            return TS_REFUSED;
        }
        next = word + (UINT64_C(1) << kind) + (UINT64_C(1) << TS_TALLY);
        TS_POKE(&count->guess, next);
    } while (!ts_replace(&count->word, &word, next));
    if (next >> TS_TALLY == 0) {
        ts_add(&count->laps, 1);
    }
    return ts_total(next);
}

/* Returns the new total, or TS_REFUSED if no reference of this kind is left. */
static inline int64_t ts_give_back(ts_count *count, ts_kind kind) {
    uint64_t word = TS_PEEK(&count->guess), next;
    do {
        if (ts_field(word, kind) == 0 && ts_field(word = ts_load(&count->word), kind) == 0) {
            return TS_REFUSED;
        }
        next = word - (UINT64_C(1) << kind);
        TS_POKE(&count->guess, next);
    } while (!ts_replace(&count->word, &word, next));
    return ts_total(next);
}

#endif

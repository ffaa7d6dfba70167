/* Reads memory as fast as one thread can, on the widest vectors. */

#include <stdint.h>

enum { kLine = 64, kAhead = 16 };

typedef uint64_t Line __attribute__((vector_size(kLine)));

/* Sums the words of `count` cache lines, as `streams` equal runs that advance together: one run
   alone may not keep enough reads in flight. The sum shows that every word was read. */
uint64_t sum_lines(const Line* lines, long count, long streams) {
  const long run = count / streams;
  Line sums = {0};
  for (long line = 0; line < run; ++line) {
    for (long stream = 0; stream < streams; ++stream) {
      const Line* next = lines + stream * run + line;
      if (line + kAhead < run) __builtin_prefetch(next + kAhead);
      sums += *next;
    }
  }
  uint64_t sum = 0;
  for (unsigned word = 0; word < kLine / sizeof sum; ++word) sum += sums[word];
  return sum;
}

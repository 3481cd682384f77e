// What each fuzz target defines, and how it reports a finding.

#ifndef GATHERD_TESTS_FUZZ_TARGET_H_
#define GATHERD_TESTS_FUZZ_TARGET_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <source_location>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace gatherd::fuzz {

inline void Require(bool holds, const std::source_location where =
                                    std::source_location::current()) {
  if (holds) return;
  // NOLINTNEXTLINE(modernize-use-std-print): that may throw.
  std::fprintf(stderr, "%s:%u: this does not hold\n", where.file_name(),
               where.line());
  std::abort();
}

}  // namespace gatherd::fuzz

#endif  // GATHERD_TESTS_FUZZ_TARGET_H_

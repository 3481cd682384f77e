#ifndef GATHERD_CLIENT_CLI_LOAD_HISTOGRAM_H_
#define GATHERD_CLIENT_CLI_LOAD_HISTOGRAM_H_

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <vector>

namespace gatherd::cli {

// Counts any number of latencies in fixed memory, in buckets that are less than
// 1% wide.
class Histogram {
 public:
  void Add(std::chrono::nanoseconds latency, int64_t times = 1) {
    const uint64_t ns = std::max<int64_t>(latency.count(), 0);
    buckets_[BucketOf(ns)] += times;
    count_ += times;
    longest_ = std::max(longest_, ns);
  }

  int64_t count() const { return count_; }

  // The latency that `share` of them did not exceed, rounded up.
  double Milliseconds(double share) const {
    auto left = static_cast<int64_t>(std::ceil(share * count_));
    uint64_t bucket = 0;
    for (; left > buckets_[bucket]; ++bucket) left -= buckets_[bucket];
    return static_cast<double>(std::min(EndOf(bucket), longest_)) / 1e6;
  }

 private:
  // A bucket's number is a tiny float: a shift, then this many more bits.
  static constexpr int kBits = 7;

  static uint64_t BucketOf(uint64_t ns) {
    const uint64_t shift = std::bit_width(ns >> (kBits + 1));
    return (shift << kBits) + (ns >> shift);
  }

  static uint64_t EndOf(uint64_t bucket) {
    const uint64_t shift = std::max<uint64_t>(bucket >> kBits, 1) - 1;
    return ((bucket - (shift << kBits) + 1) << shift) - 1;
  }

  std::vector<int64_t> buckets_ = std::vector<int64_t>(64 << kBits);
  int64_t count_ = 0;
  uint64_t longest_ = 0;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_HISTOGRAM_H_

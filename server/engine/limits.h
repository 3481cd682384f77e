#ifndef GATHERD_SERVER_ENGINE_LIMITS_H_
#define GATHERD_SERVER_ENGINE_LIMITS_H_

#include <chrono>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/shape.h"

namespace gatherd {

// docs/configuration.md describes them, under their flags.
struct Limits {
  absl::Status CheckRank(int64_t count) const;
  absl::Status CheckKeyItems(int64_t count) const;
  absl::Status CheckInputs(int64_t count) const;
  absl::Status CheckName(absl::string_view name) const;

  int64_t threads = 1;
  std::chrono::milliseconds memory_wait = std::chrono::minutes(1);
  int64_t memory = 0;
  int64_t shared_memory = 0;
  int64_t result_size = int64_t{128} << 30;
  int64_t rank = kMaxRank;
  int64_t key_items = 256;
  int64_t inputs = 16384;
  int64_t steps = 4096;
  int64_t outputs = 4096;
  int64_t name_size = 1024;
  int64_t tensors = 100'000;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LIMITS_H_

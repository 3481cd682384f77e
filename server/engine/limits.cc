#include "server/engine/limits.h"

#include <iterator>

#include "base/status.h"

namespace gatherd {

absl::Status Limits::CheckRank(int64_t count) const {
  return CheckLimit("dims", count, rank, "--max-rank");
}

absl::Status Limits::CheckKeyItems(int64_t count) const {
  return CheckLimit("key items", count, key_items, "--max-key-items");
}

absl::Status Limits::CheckInputs(int64_t count) const {
  return CheckLimit("inputs", count, inputs, "--max-inputs");
}

absl::Status Limits::CheckName(absl::string_view name) const {
  return CheckLimit("bytes in the name", std::ssize(name), name_size,
                    "--max-name-size");
}

}  // namespace gatherd

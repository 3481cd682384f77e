#include "base/random_id.h"

#include <random>

#include "absl/strings/str_cat.h"

namespace gatherd {

std::string RandomId() {
  std::random_device random("/dev/urandom");
  std::string id;
  while (id.size() < 32)
    absl::StrAppend(&id, absl::Hex(random(), absl::kZeroPad8));
  return id;
}

}  // namespace gatherd

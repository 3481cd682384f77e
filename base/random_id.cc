#include "base/random_id.h"

#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/escaping.h"

namespace gatherd {

std::string RandomId() {
  // Unlike /dev/urandom, this needs no descriptor. An id that could be guessed
  // would be worse than none.
  std::array<char, 16> bytes{};
  if (TEMP_FAILURE_RETRY(getrandom(bytes.data(), bytes.size(), 0)) < 0)
    std::abort();
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

uint64_t RandomNumber() {
  return std::stoull(RandomId().substr(0, 16), nullptr, /*base=*/16) | 1;
}

}  // namespace gatherd

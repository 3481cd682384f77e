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

}  // namespace gatherd

#ifndef GATHERD_FILES_FINGERPRINT_H_
#define GATHERD_FILES_FINGERPRINT_H_

#include <cstdint>
#include <vector>

namespace gatherd {

// Hashes of the bytes that were read from a file. They show a change where time
// stamps do not: a writer that uses mmap leaves those alone.
struct Fingerprint {
  struct Piece {
    int64_t offset = 0;
    int64_t size = 0;
    uint64_t hash = 0;

    bool operator==(const Piece&) const = default;
  };

  int64_t file_size = 0;
  std::vector<Piece> pieces = {};

  bool operator==(const Fingerprint&) const = default;
};

}  // namespace gatherd

#endif  // GATHERD_FILES_FINGERPRINT_H_

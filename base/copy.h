#ifndef GATHERD_BASE_COPY_H_
#define GATHERD_BASE_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace gatherd {

// As memcpy, for payloads, whose ends are seldom aligned alike. Past 2 KiB
// glibc copies with `rep movsb`, which then takes AMD's Zen 3 up to three times
// as long. Returns the end of the copy.
inline std::byte* CopyBytes(const void* from, size_t size, void* to) {
  constexpr size_t kPiece = 2048;
  const auto* const source = static_cast<const std::byte*>(from);
  auto* const target = static_cast<std::byte*>(to);
  // Of a bounded memcpy, the compiler would make that same instruction.
  for (size_t done = 0; done < size; done += kPiece)
    std::memmove(target + done, source + done, std::min(kPiece, size - done));
  return target + size;
}

}  // namespace gatherd

#endif  // GATHERD_BASE_COPY_H_

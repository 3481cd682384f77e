// aclnnTril and aclnnTriu: libopapi_math.so, once part of libopapi.so.

#include <algorithm>
#include <cstring>

#include "tests/standins/ascend/descriptors.h"

namespace gatherd::standin::cann {
namespace {

int Prepare(const char* name, bool lower, const void* self, int64_t diagonal,
            const void* out, uint64_t* workspace_size, void** executor) {
  if (const int code = Enter(name, kInternalNull, {diagonal})) return code;
  if (self == nullptr || out == nullptr) return Fail(kNullArgument);
  const Tensor input = Argument(self, DTypes::kUnsigned);
  const Tensor output = Argument(out, DTypes::kUnsigned);
  if (input.rank() < 2 || input.shape != output.shape)
    return Fail(kBadArgument);
  const int64_t rows = input.shape[input.rank() - 2];
  const int64_t columns = input.shape.back();
  Require(diagonal >= -rows && diagonal <= columns, "an unclamped diagonal");

  const auto kernel = [=, size = input.size(), width = input.width()](
                          std::span<const std::byte* const> inputs,
                          std::byte* result) {
    for (int64_t line = 0; line < size / columns; ++line) {
      const int64_t cut = std::clamp<int64_t>(
          line % rows + diagonal + (lower ? 1 : 0), 0, columns);
      const int64_t start = line * columns;
      const int64_t kept = (start + (lower ? 0 : cut)) * width;
      const int64_t dropped = (start + (lower ? cut : 0)) * width;
      const int64_t count = lower ? cut : columns - cut;
      std::memmove(result + kept, inputs[0] + kept, count * width);
      std::memset(result + dropped, 0, (columns - count) * width);
    }
    return true;
  };
  return MakeExecutor({input}, output, /*scratch=*/0, kernel, workspace_size,
                      executor);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the vendor's names.
extern "C" {

int aclnnTrilGetWorkspaceSize(const void* self, int64_t diagonal, void* out,
                              uint64_t* workspace_size, void** executor) {
  return Prepare(__func__, /*lower=*/true, self, diagonal, out, workspace_size,
                 executor);
}

int aclnnTril(void* workspace, uint64_t size, void* executor, void* stream) {
  return Launch(__func__, workspace, size, executor, stream);
}

int aclnnTriuGetWorkspaceSize(const void* self, int64_t diagonal, void* out,
                              uint64_t* workspace_size, void** executor) {
  return Prepare(__func__, /*lower=*/false, self, diagonal, out, workspace_size,
                 executor);
}

int aclnnTriu(void* workspace, uint64_t size, void* executor, void* stream) {
  return Launch(__func__, workspace, size, executor, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gatherd::standin::cann

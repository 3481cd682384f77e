// What the stand-in operators share: tensors, and the two phases of a call.

#ifndef GATHERD_TESTS_STANDINS_ASCEND_DESCRIPTORS_H_
#define GATHERD_TESTS_STANDINS_ASCEND_DESCRIPTORS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tests/standins/ascend/machine.h"

namespace gatherd::standin::cann {

inline constexpr int kNullArgument = 161001;
inline constexpr int kBadArgument = 161002;
inline constexpr int kInternalNull = 561103;

inline constexpr int kInt32 = 3;
inline constexpr int kInt16 = 6;
inline constexpr int kInt64 = 9;

// Each set includes those before it.
enum class DTypes : uint8_t { kBase, kUnsigned, kComplex };

struct Tensor {
  Numbers shape;
  Numbers strides;
  int64_t offset = 0;
  int64_t storage_size = 0;
  int dtype = 0;
  const void* storage = nullptr;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const;
  int64_t width() const;
};

using TensorList = std::vector<const void*>;

Numbers DenseStrides(const Numbers& shape);

// The offset of each position of `shape`, in row-major order.
Numbers Offsets(const Numbers& shape, const Numbers& strides);

// Looks up an operator's argument, and checks its rank and dtype. It refuses
// floats, since CANN does not promise to keep their bits.
Tensor Argument(const void* handle, DTypes allowed);

// Gets contiguous inputs, in order. Returns false if it faults.
using Kernel = std::function<bool(std::span<const std::byte* const> inputs,
                                  std::byte* output)>;

// Ends the first phase. The workspace is `scratch` bytes, plus room to make
// strided inputs contiguous.
int MakeExecutor(std::vector<Tensor> inputs, Tensor output, uint64_t scratch,
                 Kernel kernel, uint64_t* workspace_size, void** executor);

// The second phase of the operator `name`.
int Launch(const char* name, void* workspace, uint64_t workspace_size,
           void* executor, void* stream);

}  // namespace gatherd::standin::cann

#endif  // GATHERD_TESTS_STANDINS_ASCEND_DESCRIPTORS_H_

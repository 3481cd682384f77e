// libnnopbase.so: tensors, lists and executors.

#include "tests/standins/ascend/descriptors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace gatherd::standin::cann {
namespace {

constexpr int kRuntimeCallFailed = 361001;
constexpr int kFormatNd = 2;

struct DType {
  int number;
  int64_t width;
  DTypes set;
  bool floating = false;
};

const DType& DTypeNumbered(int number) {
  using enum DTypes;
  static constexpr auto kAll = std::to_array<DType>({
      {0, 4, kBase, true},       // FLOAT
      {1, 2, kBase, true},       // FLOAT16
      {2, 1, kBase},             // INT8
      {3, 4, kBase},             // INT32
      {4, 1, kBase},             // UINT8
      {6, 2, kBase},             // INT16
      {7, 2, kUnsigned},         // UINT16
      {8, 4, kUnsigned},         // UINT32
      {9, 8, kBase},             // INT64
      {10, 8, kUnsigned},        // UINT64
      {11, 8, kBase, true},      // DOUBLE
      {12, 1, kBase},            // BOOL
      {16, 8, kComplex, true},   // COMPLEX64
      {17, 16, kComplex, true},  // COMPLEX128
      {27, 2, kBase, true},      // BF16
  });
  const auto* found = std::ranges::find(kAll, number, &DType::number);
  Require(found != kAll.end(), "unsupported dtype");
  return *found;
}

int64_t Product(std::span<const int64_t> numbers) {
  return std::reduce(numbers.begin(), numbers.end(), int64_t{1},
                     std::multiplies());
}

bool IsContiguous(const Tensor& tensor) {
  const Numbers dense = DenseStrides(tensor.shape);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != dense[axis])
      return false;
  }
  return true;
}

// The bytes from the first element of a tensor to its last.
Region RegionOf(const Tensor& tensor) {
  if (tensor.size() == 0) return {};
  int64_t span = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    Require(tensor.strides[axis] >= 0, "a negative stride");
    span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  Require(tensor.offset >= 0 && tensor.offset + span <= tensor.storage_size,
          "a view outside its storage");
  Region region = Resolve(tensor.storage, tensor.storage_size * tensor.width());
  region.bytes = region.bytes.subspan(tensor.offset * tensor.width(),
                                      span * tensor.width());
  return region;
}

struct Executor {
  std::vector<Tensor> inputs;
  Tensor output;
  Kernel kernel;
  uint64_t workspace_size = 0;
  const ThreadState* thread = nullptr;
  bool asked_to_repeat = false;

  // `regions` are the output's, each input's, and the workspace's.
  bool Run(const std::vector<Region>& regions) const {
    Scribble(regions.back().bytes);
    std::byte* spare = regions.back().bytes.data();
    std::vector<const std::byte*> data;
    for (const Tensor& input : inputs) {
      const std::byte* first = regions[1 + data.size()].bytes.data();
      data.push_back(IsContiguous(input) ? first : spare);
      if (IsContiguous(input)) continue;
      for (const int64_t offset : Offsets(input.shape, input.strides))
        spare =
            std::copy_n(first + offset * input.width(), input.width(), spare);
    }
    return kernel(data, regions.front().bytes.data());
  }
};

// Descriptors live on the host, and so outlast a lost device.
bool EnterOnHost(const char* name, int recoverable,
                 const Numbers& arguments = {}) {
  const int last_error = ThisThread().last_error;
  const size_t length = ThisThread().message.size();
  if (Enter(name, recoverable, arguments) == kInternalNull) return false;
  ThisThread().last_error = last_error;
  ThisThread().message.resize(length);
  return true;
}

}  // namespace

int64_t Tensor::size() const { return Product(shape); }
int64_t Tensor::width() const { return DTypeNumbered(dtype).width; }

Numbers DenseStrides(const Numbers& shape) {
  Numbers strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = Product(std::span(shape).subspan(axis + 1));
  return strides;
}

Numbers Offsets(const Numbers& shape, const Numbers& strides) {
  Numbers offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Numbers next(offsets.size() * shape[axis]);
    for (auto out = next.begin(); const int64_t offset : offsets) {
      for (int64_t n = 0; n < shape[axis]; ++n)
        *out++ = offset + n * strides[axis];
    }
    offsets = std::move(next);
  }
  return offsets;
}

Tensor Argument(const void* handle, DTypes allowed) {
  Tensor tensor = *Find<Tensor>(Kind::kTensor, handle);
  Require(tensor.rank() <= 8, "rank over 8");
  Require(DTypeNumbered(tensor.dtype).set <= allowed, "unsupported dtype");
  Require(!DTypeNumbered(tensor.dtype).floating,
          "floats, which may be altered");
  return tensor;
}

int MakeExecutor(std::vector<Tensor> inputs, Tensor output, uint64_t scratch,
                 Kernel kernel, uint64_t* workspace_size, void** executor) {
  // The real operators report success here, and may leave the output unwritten.
  Require(inputs.front().size() > 0 && output.size() > 0, "an empty tensor");
  Require(IsContiguous(output), "a strided output is not modelled");
  if (output.dtype != inputs.front().dtype) return Fail(kBadArgument);
  *workspace_size = scratch + CurrentDevice()->extra_workspace;
  for (const Tensor& input : inputs) {
    if (!IsContiguous(input)) *workspace_size += input.size() * input.width();
  }
  *executor = AddHandle(
      Kind::kExecutor, std::make_shared<Executor>(Executor{
                           std::move(inputs), std::move(output),
                           std::move(kernel), *workspace_size, &ThisThread()}));
  return 0;
}

int Launch(const char* name, void* workspace, uint64_t workspace_size,
           void* executor, void* stream) {
  const auto call = Find<Executor>(Kind::kExecutor, executor);
  RemoveHandle(Kind::kExecutor, executor);
  Require(call->thread == &ThisThread(), "two phases on different threads");
  Require(!call->asked_to_repeat, "repeated launches are not modelled");
  Require(workspace_size >= call->workspace_size, "too small a workspace");
  const int code =
      Enter(name, kRuntimeCallFailed, {static_cast<int64_t>(workspace_size)});
  if (code == kNoContext) return code;
  if (workspace == nullptr && workspace_size > 0) return Fail(kNullArgument);

  CurrentDevice()->Count(Counter::kLaunches);
  std::vector<Region> regions = {RegionOf(call->output)};
  for (const Tensor& input : call->inputs) regions.push_back(RegionOf(input));
  regions.push_back(workspace_size > 0 ? Resolve(workspace, workspace_size)
                                       : Region());
  // An operator is several tasks, so even one that fails may have queued work.
  // A device fault shows only at a later call.
  const int submitted =
      Submit(stream, {regions, [call, regions] { return call->Run(regions); }});
  return code == kRuntimeCallFailed ? code : submitted;
}

// NOLINTBEGIN(readability-identifier-naming): the vendor's names.
extern "C" {

void* aclCreateTensor(const int64_t* shape, uint64_t rank, int dtype,
                      const int64_t* strides, int64_t offset, int format,
                      const int64_t* storage_shape, uint64_t storage_rank,
                      void* storage) {
  Require(format == kFormatNd, "a format other than ND is not modelled");
  Require(reinterpret_cast<uintptr_t>(storage) % 64 == 0, "misaligned storage");
  Tensor tensor{{shape, shape + rank},
                {strides, strides + rank},
                offset,
                Product({storage_shape, storage_rank}),
                dtype,
                storage};
  Numbers arguments = {dtype, offset, tensor.storage_size};
  for (uint64_t axis = 0; axis < rank; ++axis) {
    arguments.push_back(shape[axis]);
    arguments.push_back(strides[axis]);
  }
  if (!EnterOnHost(__func__, kInternalNull, arguments)) return nullptr;
  return AddHandle(Kind::kTensor, std::make_shared<Tensor>(std::move(tensor)));
}

int aclDestroyTensor(const void* tensor) {
  EnterOnHost(__func__, kCannotFail);
  if (tensor != nullptr) RemoveHandle(Kind::kTensor, tensor);
  return 0;
}

void* aclCreateTensorList(const void* const* members, uint64_t count) {
  if (!EnterOnHost(__func__, kInternalNull, {static_cast<int64_t>(count)}))
    return nullptr;
  return AddHandle(Kind::kList,
                   std::make_shared<TensorList>(members, members + count));
}

int aclDestroyTensorList(const void* list) {
  EnterOnHost(__func__, kCannotFail);
  if (list == nullptr) return 0;
  const auto members = Find<TensorList>(Kind::kList, list);
  for (const void* member : *members) {
    if (member != nullptr) RemoveHandle(Kind::kTensor, member);
  }
  RemoveHandle(Kind::kList, list);
  return 0;
}

int aclSetAclOpExecutorRepeatable(void* executor) {
  Find<Executor>(Kind::kExecutor, executor)->asked_to_repeat = true;
  return EnterOnHost(__func__, kInternalNull) ? 0 : kInternalNull;
}

int aclDestroyAclOpExecutor(void* executor) {
  EnterOnHost(__func__, kCannotFail);
  Require(Find<Executor>(Kind::kExecutor, executor)->asked_to_repeat,
          "an executor destroyed without aclSetAclOpExecutorRepeatable");
  RemoveHandle(Kind::kExecutor, executor);
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gatherd::standin::cann

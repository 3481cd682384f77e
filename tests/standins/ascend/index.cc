// aclnnIndexSelect and aclnnIndex: libopapi_nn.so, once part of libopapi.so.

#include <algorithm>
#include <cstring>

#include "tests/standins/ascend/descriptors.h"

namespace gatherd::standin::cann {
namespace {

constexpr uint64_t kScratchBytes = 512;

// Some axes of a tensor, with strides in bytes.
struct Axes {
  Numbers shape;
  Numbers strides;
};

// Advanced indexing. The output's axes are `before`, those that the indices
// broadcast to, `between`, and then `run` contiguous bytes.
struct Gather {
  Axes indexed;
  std::vector<Tensor> indices;
  Numbers common;
  Axes before;
  Axes between;
  int64_t run = 0;
  Numbers output_shape;
  bool traps = false;  // Whether the kernel checks its indices.

  bool operator()(std::span<const std::byte* const> inputs,
                  std::byte* output) const {
    Numbers cells = Offsets(common, Numbers(common.size()));
    for (size_t n = 0; n < indices.size(); ++n) {
      const bool inside = indices[n].dtype == kInt32
                              ? Add<int32_t>(n, inputs[1 + n], cells)
                              : Add<int64_t>(n, inputs[1 + n], cells);
      Require(inside || traps, "an index out of range");
      if (!inside) return false;
    }
    const Numbers inner = Offsets(between.shape, between.strides);
    for (const int64_t outer : Offsets(before.shape, before.strides)) {
      for (const int64_t cell : cells) {
        for (const int64_t offset : inner) {
          std::memcpy(output, inputs[0] + outer + cell + offset, run);
          output += run;
        }
      }
    }
    return true;
  }

  // Adds what index `n` contributes to each cell's offset.
  template <typename Integer>
  bool Add(size_t n, const std::byte* data, Numbers& cells) const {
    Numbers shape = indices[n].shape;
    shape.insert(shape.begin(), common.size() - shape.size(), 1);
    Numbers strides = DenseStrides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
    for (auto cell = cells.begin();
         const int64_t at : Offsets(common, strides)) {
      Integer value = 0;
      std::memcpy(&value, data + at * sizeof(value), sizeof(value));
      Require(value >= 0, "a negative index");
      if (value >= indexed.shape[n]) return false;
      *cell++ += value * indexed.strides[n];
    }
    return true;
  }
};

Numbers Broadcast(const std::vector<Tensor>& indices) {
  Numbers common;
  for (const Tensor& index : indices) {
    Require(index.dtype == kInt32 || index.dtype == kInt64,
            "unsupported dtype of an index; masks are not modelled");
    while (std::ssize(common) < index.rank()) common.insert(common.begin(), 1);
    for (auto extent = common.end() - index.rank();
         const int64_t own : index.shape) {
      Require(own == *extent || own == 1 || *extent == 1,
              "indices that do not broadcast");
      *extent = std::max(*extent, own);
      ++extent;
    }
  }
  return common;
}

// Indexes the ascending `axes` of `self`.
Gather PlanGather(const Tensor& self, const Numbers& axes,
                  std::vector<Tensor> indices) {
  Gather gather;
  gather.common = Broadcast(indices);
  gather.indices = std::move(indices);
  const bool adjacent = axes.back() - axes.front() + 1 == std::ssize(axes);
  const Numbers strides = DenseStrides(self.shape);
  for (int64_t axis = 0; axis <= axes.back(); ++axis) {
    Axes& kept = adjacent ? gather.before : gather.between;
    Axes& group =
        std::ranges::binary_search(axes, axis) ? gather.indexed : kept;
    group.shape.push_back(self.shape[axis]);
    group.strides.push_back(strides[axis] * self.width());
  }
  gather.run = gather.indexed.strides.back();
  const Numbers after(self.shape.begin() + axes.back() + 1, self.shape.end());
  for (const Numbers& part :
       {gather.before.shape, gather.common, gather.between.shape, after}) {
    for (const int64_t extent : part) gather.output_shape.push_back(extent);
  }
  return gather;
}

// Whether a 910B has a kernel for aclnnIndex on these `axes` of `self`.
bool RunsOnAiCore(const Tensor& self, const Numbers& axes,
                  const std::vector<Tensor>& indices) {
  return self.dtype != kInt16 &&
         axes.back() - axes.front() + 1 == std::ssize(axes) &&
         std::ranges::all_of(indices, [&](const Tensor& index) {
           return index.shape == indices[0].shape;
         });
}

int Prepare(const Tensor& self, const Gather& gather, const Tensor& output,
            uint64_t* workspace_size, void** executor) {
  Require(output.shape == gather.output_shape, "an output of the wrong shape");
  std::vector<Tensor> inputs = gather.indices;
  inputs.insert(inputs.begin(), self);
  return MakeExecutor(std::move(inputs), output, kScratchBytes, gather,
                      workspace_size, executor);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the vendor's names.
extern "C" {

int aclnnIndexSelectGetWorkspaceSize(const void* self, int64_t dim,
                                     const void* index, void* out,
                                     uint64_t* workspace_size,
                                     void** executor) {
  if (const int code = Enter(__func__, kInternalNull, {dim})) return code;
  if (self == nullptr || index == nullptr || out == nullptr)
    return Fail(kNullArgument);
  Tensor input = Argument(self, DTypes::kComplex);
  Tensor positions = Argument(index, DTypes::kBase);
  Tensor output = Argument(out, DTypes::kComplex);
  if (positions.rank() > 1) return Fail(kBadArgument);
  for (Tensor* tensor : {&input, &positions, &output}) {
    if (tensor->rank() == 0) tensor->shape = tensor->strides = Numbers(1, 1);
  }
  if (dim < -input.rank() || dim >= input.rank()) return Fail(kBadArgument);
  Gather gather =
      PlanGather(input, {dim < 0 ? dim + input.rank() : dim}, {positions});
  gather.traps = true;
  return Prepare(input, gather, output, workspace_size, executor);
}

int aclnnIndexSelect(void* workspace, uint64_t size, void* executor,
                     void* stream) {
  return Launch(__func__, workspace, size, executor, stream);
}

int aclnnIndexGetWorkspaceSize(const void* self, const void* list, void* out,
                               uint64_t* workspace_size, void** executor) {
  if (const int code = Enter(__func__, kInternalNull)) return code;
  if (self == nullptr || list == nullptr || out == nullptr)
    return Fail(kNullArgument);
  const Tensor input = Argument(self, DTypes::kBase);
  const auto slots = Find<TensorList>(Kind::kList, list);
  Require(std::ssize(*slots) <= input.rank(), "more indices than axes");
  Numbers axes;
  std::vector<Tensor> indices;
  for (int64_t axis = 0; axis < std::ssize(*slots); ++axis) {
    if ((*slots)[axis] == nullptr) return Fail(kNullArgument);
    Tensor index = Argument((*slots)[axis], DTypes::kComplex);
    if (index.size() == 0) continue;  // It stands for `:`.
    axes.push_back(axis);
    indices.push_back(std::move(index));
  }
  Require(!axes.empty(), "a list with no real index");
  Require(RunsOnAiCore(input, axes, indices), "aclnnIndex on the slow AI CPU");
  return Prepare(input, PlanGather(input, axes, std::move(indices)),
                 Argument(out, DTypes::kBase), workspace_size, executor);
}

int aclnnIndex(void* workspace, uint64_t size, void* executor, void* stream) {
  return Launch(__func__, workspace, size, executor, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gatherd::standin::cann

#include "kernels/ascend/launch.h"

#include <algorithm>
#include <memory>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/backend/backend.h"

namespace gatherd::ascend {
namespace {

// Integers, so that no operator touches a NaN's bits.
acl::DataType IntegerOfWidth(int64_t width) {
  switch (width) {
    case 1:
      return acl::DataType::kInt8;
    case 2:
      return acl::DataType::kInt16;
    case 4:
      return acl::DataType::kInt32;
    default:
      return acl::DataType::kInt64;
  }
}

// The width of the integers that elements travel as. None has 16 bytes, and
// aclnnIndex would leave int16 to the slow AI CPU.
int64_t WordWidth(Operator op, int64_t width) {
  if (op == Operator::kIndex && width == 2) return 1;
  return std::min<int64_t>(width, 8);
}

template <typename T>
struct Destroy {
  Context* context = nullptr;
  acl::Code (*function)(const T*) = nullptr;

  void operator()(T* handle) const {
    context->Check("destroying a descriptor", function(handle)).IgnoreError();
  }
};

// For an executor that was never launched. CANN's manual wants it made
// repeatable first. That fails for one from CANN's cache, which its source
// destroys all the same.
struct Abandon {
  Context* context = nullptr;

  void operator()(acl::Executor* executor) const {
    const acl::Api& api = context->api();
    for (const auto function :
         {api.aclSetAclOpExecutorRepeatable, api.aclDestroyAclOpExecutor}) {
      context->Check("freeing an executor", function(executor)).IgnoreError();
    }
  }
};

using TensorHandle = std::unique_ptr<acl::Tensor, Destroy<acl::Tensor>>;
using ListHandle = std::unique_ptr<acl::TensorList, Destroy<acl::TensorList>>;
using ExecutorHandle = std::unique_ptr<acl::Executor, Abandon>;

// Owns everything that one operator call needs until its stream is idle.
class Call {
 public:
  Call(Context& context, const Step& step, const Operands& operands)
      : context_(context),
        api_(context.api()),
        step_(step),
        operands_(operands) {}

  absl::Status Submit(Pool& pool, acl::Stream stream) {
    GATHERD_RETURN_IF_ERROR(DescribeOperands());
    acl::Executor* prepared = nullptr;
    uint64_t size = 0;
    const auto [name, launch, code] = Prepare(&size, &prepared);
    GATHERD_RETURN_IF_ERROR(
        context_.Check(absl::StrCat(name, "GetWorkspaceSize"), code));
    ExecutorHandle executor(prepared, {&context_});
    std::byte* workspace = operands_.workspace.data();
    if (size > operands_.workspace.size()) {
      GATHERD_ASSIGN_OR_RETURN(workspace_, pool.Allocate(size));
      workspace = workspace_.get();
    }
    return context_.Check(name,
                          launch(workspace, size, executor.release(), stream));
  }

 private:
  // Runs the first phase. Returns the operator's name and second phase too.
  std::tuple<const char*, acl::Launch*, acl::Code> Prepare(
      uint64_t* size, acl::Executor** executor) const {
    const acl::Tensor* in = input_.get();
    acl::Tensor* out = output_.get();
    if (step_.op == Operator::kIndexSelect) {
      return {"aclnnIndexSelect", api_.aclnnIndexSelect,
              api_.aclnnIndexSelectGetWorkspaceSize(
                  in, /*dim=*/0, indices_[0].get(), out, size, executor)};
    }
    if (step_.op == Operator::kIndex) {
      return {"aclnnIndex", api_.aclnnIndex,
              api_.aclnnIndexGetWorkspaceSize(in, index_list_.get(), out, size,
                                              executor)};
    }
    if (step_.op == Operator::kEmbeddingBag) {
      return {"aclnnEmbeddingBag", api_.aclnnEmbeddingBag,
              api_.aclnnEmbeddingBagGetWorkspaceSize(
                  in, indices_[0].get(), starts_.get(),
                  /*scaleGradByFreq=*/false, acl::kSumMode, /*sparse=*/false,
                  weights_.get(), /*includeLastOffset=*/false, acl::kNoPadding,
                  out, bag_of_index_.get(), bag_sizes_.get(),
                  max_indices_.get(), size, executor)};
    }
    if (step_.op == Operator::kTril) {
      return {"aclnnTril", api_.aclnnTril,
              api_.aclnnTrilGetWorkspaceSize(in, step_.diagonal, out, size,
                                             executor)};
    }
    return {"aclnnTriu", api_.aclnnTriu,
            api_.aclnnTriuGetWorkspaceSize(in, step_.diagonal, out, size,
                                           executor)};
  }

  absl::Status DescribeOperands() {
    GATHERD_ASSIGN_OR_RETURN(input_,
                             DescribeData(operands_.input, step_.input_shape));
    GATHERD_ASSIGN_OR_RETURN(
        output_, DescribeData(operands_.output, step_.output_shape));
    for (std::byte* index : operands_.indices) {
      GATHERD_ASSIGN_OR_RETURN(
          indices_.emplace_back(),
          Describe(index, {step_.index_count()}, step_.index_width));
    }
    if (step_.op == Operator::kEmbeddingBag) return DescribeBags();
    return step_.op == Operator::kIndex ? ListIndices() : absl::OkStatus();
  }

  absl::Status DescribeBags() {
    const BagOperands& at = operands_.bags;
    const Shape rows = {step_.index_count()};
    const Shape bags = {step_.output_shape[0]};
    constexpr int64_t kWidth = sizeof(int64_t);
    GATHERD_ASSIGN_OR_RETURN(starts_, Describe(at.starts, bags, kWidth));
    GATHERD_ASSIGN_OR_RETURN(bag_of_index_,
                             Describe(at.bag_of_index, rows, kWidth));
    GATHERD_ASSIGN_OR_RETURN(bag_sizes_, Describe(at.bag_sizes, bags, kWidth));
    GATHERD_ASSIGN_OR_RETURN(max_indices_,
                             Describe(at.max_indices, bags, kWidth));
    if (at.weights == nullptr) return absl::OkStatus();
    GATHERD_ASSIGN_OR_RETURN(weights_, DescribeData(at.weights, rows));
    return absl::OkStatus();
  }

  absl::Status ListIndices() {
    std::vector<const acl::Tensor*> members(indices_.size());
    std::ranges::transform(indices_, members.begin(), &TensorHandle::get);
    index_list_ = {api_.aclCreateTensorList(members.data(), members.size()),
                   {&context_, api_.aclDestroyTensorList}};
    if (!index_list_)
      return context_.Check("aclCreateTensorList", acl::kOperatorNullArgument);
    // A list destroys its members.
    for (TensorHandle& index : indices_) std::ignore = index.release();
    return absl::OkStatus();
  }

  absl::StatusOr<TensorHandle> DescribeData(std::byte* address,
                                            const Shape& shape) {
    return Describe(address, shape, operands_.width,
                    /*floats=*/step_.op == Operator::kEmbeddingBag);
  }

  // A contiguous tensor, whose last axis counts words. CANN caches executors by
  // offset and storage size but not by address, so the storage is the least
  // that is aligned and holds the tensor.
  absl::StatusOr<TensorHandle> Describe(std::byte* address, Shape shape,
                                        int64_t width, bool floats = false) {
    const int64_t word = WordWidth(step_.op, width);
    const acl::DataType dtype =
        floats ? acl::DataType::kFloat : IntegerOfWidth(word);
    shape.back() *= width / word;
    Dims strides(shape.size(), 1);
    for (int axis = Rank(shape) - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * shape[axis];
    const int64_t skew = reinterpret_cast<uintptr_t>(address) % acl::kAlignment;
    const int64_t storage = skew / word + ElementCount(shape);
    TensorHandle tensor(
        api_.aclCreateTensor(shape.data(), shape.size(), dtype, strides.data(),
                             skew / word, acl::Format::kNd, &storage, 1,
                             address - skew),
        {&context_, api_.aclDestroyTensor});
    if (!tensor)
      return context_.Check("aclCreateTensor", acl::kOperatorNullArgument);
    return tensor;
  }

  Context& context_;
  const acl::Api& api_;
  const Step& step_;
  const Operands& operands_;
  Allocation workspace_;
  TensorHandle input_;
  TensorHandle output_;
  std::vector<TensorHandle> indices_;
  ListHandle index_list_;
  TensorHandle starts_;
  TensorHandle weights_;
  TensorHandle bag_of_index_;
  TensorHandle bag_sizes_;
  TensorHandle max_indices_;
};

}  // namespace

absl::Status RunStep(Context& context, Pool& pool, acl::Stream stream,
                     const Step& step, const Operands& operands) {
  Call call(context, step, operands);
  absl::Status submitted = call.Submit(pool, stream);
  if (IsPoisoned(submitted)) return submitted;
  // A failed operator may have queued some tasks, or be reporting a fault.
  absl::Status finished = context.Synchronize(stream);
  if (submitted.ok() || IsPoisoned(finished)) return finished;
  return submitted;
}

}  // namespace gatherd::ascend

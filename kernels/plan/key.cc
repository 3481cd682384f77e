#include "kernels/plan/key.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <limits>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/plan/indices.h"

namespace gatherd {
namespace {

// How many input axes an item takes. An ellipsis takes those that are left.
int AxesTakenBy(const TensorKeyItem& item) {
  if (const auto* tensor = std::get_if<Tensor>(&item)) {
    return tensor->dtype() == DType::kBool ? Rank(tensor->shape()) : 1;
  }
  return std::holds_alternative<int64_t>(item) ||
                 std::holds_alternative<Slice>(item)
             ? 1
             : 0;
}

// Checks what does not depend on the extents. Returns how many axes are left.
absl::StatusOr<int> CountUnindexedAxes(const Shape& shape,
                                       std::span<const TensorKeyItem> key,
                                       Convention convention) {
  int taken = 0;
  int ellipses = 0;
  for (size_t n = 0; n < key.size(); ++n) {
    taken += AxesTakenBy(key[n]);
    if (std::holds_alternative<Ellipsis>(key[n]) && ++ellipses > 1) {
      return InvalidKeyError(absl::StrCat(
          "key[", n, "] is a second ellipsis, but only one is allowed"));
    }
    const auto* tensor = std::get_if<Tensor>(&key[n]);
    if (tensor == nullptr) continue;
    if (tensor->dtype() != DType::kBool && !IsInteger(tensor->dtype())) {
      return InvalidKeyError(absl::StrCat("key[", n, "] has dtype ",
                                          NameOf(tensor->dtype()),
                                          ", but must hold integers or bools"));
    }
    GATHERD_RETURN_IF_ERROR(RefuseTorchUint8(*tensor, convention));
  }
  if (taken > Rank(shape)) {
    return InvalidKeyError(absl::StrCat(
        "too many indices: the key takes ", taken, " dims, but shape ",
        FormatShape(shape), " has ", Rank(shape)));
  }
  return Rank(shape) - taken;
}

// Finds where the arrays' axes go. Advanced items put them where they stand if
// they are all neighbours, and otherwise in front.
class Placement {
 public:
  void AddAdvanced(int walks_so_far) {
    if (!seen_advanced_) {
      walks_before_ = walks_so_far;
    } else if (!after_advanced_) {
      walks_before_ = 0;
    }
    seen_advanced_ = after_advanced_ = true;
  }
  void AddSeparator() { after_advanced_ = false; }

  int walks_before() const { return walks_before_; }

 private:
  int walks_before_ = 0;
  bool seen_advanced_ = false;
  bool after_advanced_ = false;
};

// Consumes a key from left to right.
class Resolver {
 public:
  Resolver(const Shape& shape, int unindexed_axes, Convention convention,
           const MemoryPool& pool)
      : shape_(shape),
        unindexed_axes_(unindexed_axes),
        convention_(convention),
        pool_(pool) {
    key_.origin.resize(shape.size());
    key_.walks.reserve(shape.size());
  }

  absl::StatusOr<ResolvedKey> Resolve(std::span<const TensorKeyItem> key) && {
    for (; item_ < std::ssize(key); ++item_) {
      GATHERD_RETURN_IF_ERROR(std::visit(
          [this](const auto& item) { return Add(item); }, key[item_]));
    }
    KeepAxes(Rank(shape_) - axis_);
    const bool differ =
        !key_.arrays.empty() && numpy_.walks_before() != torch_.walks_before();
    if (differ && convention_ == Convention::kBoth)
      return ConventionsDiffer("the order of the axes that this key gives");
    key_.arrays_at =
        (convention_ == Convention::kTorch ? torch_ : numpy_).walks_before();
    return std::move(key_);
  }

 private:
  absl::Status Add(int64_t index) {
    GATHERD_ASSIGN_OR_RETURN(const int64_t position,
                             CheckIndex(index, CurrentAxis()));
    AddPosition(position);
    return absl::OkStatus();
  }

  absl::Status Add(const Slice& slice) {
    // Python clamps the step as well, so that it can be negated.
    const int64_t step =
        std::max(slice.step.value_or(1), -std::numeric_limits<int64_t>::max());
    if (step == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("key[", item_,
                       "] is a slice with step 0, but a step cannot be zero"));
    }
    const int64_t size = shape_[axis_];
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = low + size;
    const auto clamp = [&](std::optional<int64_t> bound, int64_t absent) {
      return bound ? std::clamp(*bound < 0 ? *bound + size : *bound, low, high)
                   : absent;
    };
    const int64_t start = clamp(slice.start, step > 0 ? low : high);
    const int64_t stop = clamp(slice.stop, step > 0 ? high : low);
    const int64_t distance = step > 0 ? stop - start : start - stop;
    key_.origin[axis_] = start;
    AddWalk({distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, axis_++,
             step});
    return absl::OkStatus();
  }

  absl::Status Add(NewAxis /*unused*/) {
    AddWalk({});
    return absl::OkStatus();
  }

  absl::Status Add(Ellipsis /*unused*/) {
    // For NumPy it parts advanced items even when it covers no axis.
    numpy_.AddSeparator();
    KeepAxes(unindexed_axes_);
    return absl::OkStatus();
  }

  absl::Status Add(bool flag) {
    AddArray({item_, axis_, {flag ? 1 : 0}}, /*axes=*/0);
    return absl::OkStatus();
  }

  absl::Status Add(const Tensor& tensor) {
    const bool scalar = tensor.shape().empty();
    if (tensor.dtype() == DType::kBool) {
      return scalar ? Add(*tensor.buffer.data() != std::byte{0})
                    : AddMask(tensor);
    }
    if (!scalar) {
      AddArray({item_, axis_, tensor.shape(), &tensor}, /*axes=*/1);
      return absl::OkStatus();
    }
    GATHERD_ASSIGN_OR_RETURN(const Table position,
                             CheckIndices(tensor, CurrentAxis(), pool_));
    AddPosition(position[0]);
    return absl::OkStatus();
  }

  absl::Status AddMask(const Tensor& cells) {
    const Shape& extents = cells.shape();
    for (int n = 0; n < Rank(extents); ++n) {
      if (extents[n] == 0 || extents[n] == shape_[axis_ + n]) continue;
      return InvalidKeyError(
          absl::StrCat("key[", item_, "] is a mask of shape ",
                       FormatShape(extents), ", but dim ", axis_ + n,
                       " has size ", shape_[axis_ + n], ", not ", extents[n]));
    }
    GATHERD_ASSIGN_OR_RETURN(Mask mask, Mask::Count(cells.buffer, pool_));
    const int64_t count = mask.true_count();
    AddArray({item_, axis_, {count}, &cells, std::move(mask)}, Rank(extents));
    return absl::OkStatus();
  }

  void AddPosition(int64_t position) {
    // PyTorch applies integers first, so they neither join nor part arrays.
    numpy_.AddAdvanced(std::ssize(key_.walks));
    key_.origin[axis_++] = position;
  }

  void AddArray(ResolvedKey::Array array, int axes) {
    numpy_.AddAdvanced(std::ssize(key_.walks));
    torch_.AddAdvanced(std::ssize(key_.walks));
    key_.arrays.push_back(std::move(array));
    axis_ += axes;
  }

  void AddWalk(ResolvedKey::Walk walk) {
    numpy_.AddSeparator();
    torch_.AddSeparator();
    key_.walks.push_back(walk);
  }

  void KeepAxes(int count) {
    for (; count > 0; --count, ++axis_) AddWalk({shape_[axis_], axis_, 1});
  }

  IndexedAxis CurrentAxis() const {
    return {.dim = axis_, .size = shape_[axis_], .key_item = item_};
  }

  const Shape& shape_;
  const int unindexed_axes_;
  const Convention convention_;
  const MemoryPool& pool_;

  ResolvedKey key_;
  int item_ = 0;
  int axis_ = 0;
  Placement numpy_;
  Placement torch_;
};

}  // namespace

absl::StatusOr<ResolvedKey> ResolveKey(const Shape& shape,
                                       std::span<const TensorKeyItem> key,
                                       Convention convention,
                                       const MemoryPool& pool) {
  GATHERD_ASSIGN_OR_RETURN(const int unindexed_axes,
                           CountUnindexedAxes(shape, key, convention));
  return Resolver(shape, unindexed_axes, convention, pool).Resolve(key);
}

absl::Status ConventionsDiffer(absl::string_view difference) {
  return InvalidKeyError(absl::StrCat(
      "NumPy and PyTorch disagree on ", difference,
      ", and no library was named; open the tensor with library=\"torch\" or "
      "library=\"numpy\""));
}

absl::Status RefuseTorchUint8(const Tensor& index, Convention convention) {
  if (convention == Convention::kNumpy || index.dtype() != DType::kUint8)
    return absl::OkStatus();
  if (convention == Convention::kBoth)
    return ConventionsDiffer("whether a uint8 index is positions or a mask");
  return InvalidKeyError(
      "a uint8 index is a deprecated mask in PyTorch but positions in NumPy; "
      "use bool for a mask or int64 for positions");
}

}  // namespace gatherd

// The planner and the CPU kernel without gRPC, so that Python can time them
// beside PyTorch and NumPy. Memory comes from a pool, as it does in the server.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/cpu/gather.h"
#include "kernels/plan/ops.h"
#include "kernels/plan/parallel.h"
#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "nanobind/stl/vector.h"

namespace gatherd {
namespace {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

Tensor View(const Array& array) {
  DType dtype = DType::kFloat32;
  if (array.dtype() == nb::dtype<bool>()) dtype = DType::kBool;
  if (array.dtype() == nb::dtype<int64_t>()) dtype = DType::kInt64;
  return {{dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())},
          Buffer::Borrow(
              {static_cast<const std::byte*>(array.data()), array.nbytes()})};
}

// Has the methods of gatherd.Lazy that the workloads use. The arrays given to
// them must stay alive until `compute`.
struct Chain {
  static Chain Put(const Array& array) {
    const MemoryPool pool(std::numeric_limits<int64_t>::max());
    const Tensor view = View(array);
    const Buffer copy = Unwrap(pool.Allocate(view.buffer.size()));
    std::ranges::copy(view.buffer.bytes(), copy.data());
    return {pool, copy, Plan::Identity(view.type)};
  }

  Chain Then(Fused fused) const {
    std::optional<Plan> next = Unwrap(std::move(fused));
    if (!next) throw std::runtime_error("the steps do not fuse");
    return {pool, source, *std::move(next)};
  }

  Chain Index(const std::vector<Array>& arrays) const {
    std::vector<TensorKeyItem> key(arrays.size());
    std::ranges::transform(arrays, key.begin(), View);
    return Then(PlanIndex(plan, key, Convention::kNumpy, pool));
  }

  Chain IndexSelect(int64_t dim, const Array& index) const {
    return Then(
        PlanIndexSelect(plan, dim, View(index), Convention::kNumpy, pool));
  }

  Chain Tril() const {
    return Then(PlanTriangle(plan, Triangle::kLower, 0, pool));
  }

  // Computes the steps so far, so that the next ones do not fuse with them.
  Chain Settle() const {
    const Buffer out = Unwrap(pool.Allocate(plan.type.byte_size()));
    cpu::Gather(plan, source.bytes(), {0, plan.size()}, out.data());
    return {pool, out, Plan::Identity(plan.type)};
  }

  nb::ndarray<nb::numpy, uint8_t> Compute() const {
    const Buffer out = Settle().source;
    const nb::capsule owner(new Buffer(out), [](void* kept) noexcept {
      delete static_cast<Buffer*>(kept);
    });
    return {out.data(), {out.bytes().size()}, owner};
  }

  MemoryPool pool;
  Buffer source;
  Plan plan;
};

// What the memory alone takes for rows of floats: all cores read one word of
// each cache line, and do nothing else.
void ReadRows(const Array& table, const Array& ids) {
  constexpr int64_t kAhead = 16;
  const auto* const words = static_cast<const volatile float*>(table.data());
  const auto* const rows = static_cast<const int64_t*>(ids.data());
  const auto width = static_cast<int64_t>(table.shape(1));
  ParallelFor(
      {0, static_cast<int64_t>(ids.size())}, /*grain=*/256, [&](Range part) {
        for (int64_t n = part.begin; n < part.end; ++n) {
          __builtin_prefetch(
              const_cast<const float*>(words) +
                  rows[std::min(n + kAhead, part.end - 1)] * width,
              0, 2);
          for (int64_t column = 0; column < width; column += 16) {
            [[maybe_unused]] const float word = words[rows[n] * width + column];
          }
        }
      });
}

}  // namespace
}  // namespace gatherd

NB_MODULE(gatherd_in_process, module) {
  using gatherd::Chain;
  module.def("read_rows", gatherd::ReadRows);
  // NOLINTNEXTLINE(performance-unnecessary-value-param): NB_MODULE decides.
  nanobind::class_<Chain>(module, "Chain")
      .def_static("put", &Chain::Put)
      .def("__getitem__", &Chain::Index, nanobind::arg().noconvert())
      .def("index_select", &Chain::IndexSelect, nanobind::arg(),
           nanobind::arg().noconvert())
      .def("tril", &Chain::Tril)
      .def("settle", &Chain::Settle)
      .def("compute", &Chain::Compute);
}

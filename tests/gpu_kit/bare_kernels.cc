// The planner and the CUDA kernels without the server, so that Python can put
// CUDA events around a launch.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/enqueue.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/handles.h"
#include "kernels/cuda/pool.h"
#include "kernels/plan/ops.h"
#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/unique_ptr.h"
#include "nanobind/stl/vector.h"

namespace gatherd::cuda {
namespace {

namespace nb = nanobind;

using Array = nb::ndarray<nb::c_contig, nb::device::cpu>;

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max() / 2;

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Gathers see widths only, and indices are int32 or int64.
DType IntegerOfWidth(size_t width) {
  for (const DType dtype :
       {DType::kUint8, DType::kInt16, DType::kInt32, DType::kInt64}) {
    if (std::cmp_equal(WidthOf(dtype), width)) return dtype;
  }
  throw std::invalid_argument("elements must have 1, 2, 4 or 8 bytes");
}

DType DTypeOfArray(const Array& array) {
  using enum nb::dlpack::dtype_code;
  const auto code = static_cast<nb::dlpack::dtype_code>(array.dtype().code);
  if (code == Bfloat) return DType::kBfloat16;
  if (code != Float) return IntegerOfWidth(array.itemsize());
  if (array.itemsize() == 2) return DType::kFloat16;
  return array.itemsize() == 4 ? DType::kFloat32 : DType::kFloat64;
}

Tensor View(const Array& array) {
  return {{DTypeOfArray(array),
           Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())},
          Buffer::Borrow(
              {static_cast<const std::byte*>(array.data()), array.nbytes()})};
}

// GPU 0, with one stream.
class Gpu {
 public:
  Gpu() {
    Require(Check("opening GPU 0", cudaSetDevice(0)));
    pool_ = Unwrap(Pool::Create(0, kNoLimit));
    stream_ = Unwrap(CreateStream());
  }

  cudaStream_t stream() const { return stream_.get(); }
  void Wait() const { Require(Synchronize(stream())); }

  std::unique_ptr<Allocation> Allocate(int64_t size) const {
    std::unique_ptr<Allocation> memory =
        Unwrap(pool_->Allocate(size, stream()));
    Wait();
    return memory;
  }

  std::unique_ptr<Allocation> Upload(const Buffer& buffer) const {
    std::unique_ptr<Allocation> memory = Allocate(buffer.size());
    Copy(memory->data(), buffer.data(), buffer.size(), cudaMemcpyHostToDevice);
    return memory;
  }

  void Copy(void* to, const void* from, size_t size,
            cudaMemcpyKind kind) const {
    Require(Check("copying", cudaMemcpyAsync(to, from, size, kind, stream())));
    Wait();
  }

 private:
  std::unique_ptr<Pool> pool_;
  OwnedStream stream_;
};

// One launch over a whole output, with all of its operands on the GPU.
class Gather {
 public:
  Gather(const Gpu& gpu, const Allocation& source, const Plan& plan)
      : gpu_(gpu),
        source_(source),
        launch_(ChooseLaunch(plan, {0, plan.size()}, source.size())),
        scratch_(gpu.Allocate(ScratchBytes(launch_) + 1)),
        out_(gpu.Allocate(plan.type.byte_size())) {
    for (const Buffer& table : TablesOf(plan))
      addresses_.push_back(tables_.emplace_back(gpu.Upload(table))->data());
  }
  Gather(const Gather&) = delete;
  Gather& operator=(const Gather&) = delete;

  std::string kernel() const { return NameOf(launch_); }

  void Enqueue() const {
    Require(EnqueueGather(
        launch_, {source_.data(), addresses_, scratch_->data(), out_->data()},
        gpu_.stream()));
  }

  void ReadInto(const Array& result) const {
    if (std::cmp_not_equal(result.nbytes(), launch_.plan.type.byte_size()))
      throw std::invalid_argument("the result has another size");
    gpu_.Copy(result.data(), out_->data(), result.nbytes(),
              cudaMemcpyDeviceToHost);
  }

 private:
  const Gpu& gpu_;
  const Allocation& source_;
  Launch launch_;
  std::unique_ptr<Allocation> scratch_;
  std::unique_ptr<Allocation> out_;
  std::vector<std::unique_ptr<Allocation>> tables_;
  std::vector<const std::byte*> addresses_;  // Of `tables_`.
};

// A tensor on the GPU. Its ops have PyTorch's names, and prepare a Gather.
class Resident {
 public:
  Resident(const Gpu& gpu, const Array& array)
      : gpu_(gpu),
        identity_(Plan::Identity(View(array).type)),
        memory_(gpu.Upload(View(array).buffer)) {}

  int64_t length() const { return identity_.shape().front(); }

  std::unique_ptr<Gather> Index(const std::vector<Array>& arrays) const {
    std::vector<TensorKeyItem> key;
    key.reserve(arrays.size());
    for (const Array& array : arrays) key.emplace_back(View(array));
    return Prepare(PlanIndex(identity_, key, Convention::kTorch, host_));
  }

  std::unique_ptr<Gather> IndexSelect(int64_t dim, const Array& index) const {
    return Prepare(PlanIndexSelect(identity_, dim, View(index),
                                   Convention::kTorch, host_));
  }

  std::unique_ptr<Gather> NarrowCopy(int64_t dim, int64_t start,
                                     int64_t length) const {
    std::vector<TensorKeyItem> key(dim, Slice{});
    key.emplace_back(Slice{start, start + length});
    return Prepare(PlanIndex(identity_, key, Convention::kTorch, host_));
  }

  std::unique_ptr<Gather> EmbeddingBag(
      const Array& indices, const Array& offsets, const std::string& mode,
      const std::optional<Array>& weights) const {
    const std::optional<BagMode> known = BagModeNamed(mode);
    if (!known) throw std::invalid_argument("there is no mode " + mode);
    return Prepare(PlanEmbeddingBag(
        identity_,
        {View(indices), View(offsets), *known, weights.transform(View)},
        host_));
  }

  std::unique_ptr<Gather> Tril() const {
    return Prepare(PlanTriangle(identity_, Triangle::kLower, 0, host_));
  }

 private:
  std::unique_ptr<Gather> Prepare(Fused fused) const {
    const std::optional<Plan> plan = Unwrap(std::move(fused));
    if (!plan) throw std::runtime_error("the op has no plan");
    return std::make_unique<Gather>(gpu_, *memory_, *plan);
  }

  const Gpu& gpu_;
  MemoryPool host_{kNoLimit};
  Plan identity_;
  std::unique_ptr<Allocation> memory_;
};

void Bind(nb::module_& module) {
  nb::class_<Gpu>(module, "Gpu")
      .def(nb::init<>())
      .def("wait", &Gpu::Wait)
      .def_prop_ro("stream", [](const Gpu& gpu) {
        return reinterpret_cast<uintptr_t>(gpu.stream());
      });
  nb::class_<Gather>(module, "Gather")
      .def_prop_ro("kernel", &Gather::kernel)
      .def("enqueue", &Gather::Enqueue)
      .def("read_into", &Gather::ReadInto);
  const nb::keep_alive<0, 1> result_keeps_self;
  nb::class_<Resident>(module, "Resident")
      .def(nb::init<const Gpu&, const Array&>(), nb::keep_alive<1, 2>())
      .def("__len__", &Resident::length)
      .def("__getitem__", &Resident::Index, result_keeps_self)
      .def("embedding_bag", &Resident::EmbeddingBag, nb::arg("indices"),
           nb::arg("offsets"), nb::arg("mode"),
           nb::arg("per_sample_weights").none(), result_keeps_self)
      .def("index_select", &Resident::IndexSelect, result_keeps_self)
      .def("narrow_copy", &Resident::NarrowCopy, result_keeps_self)
      .def("tril", &Resident::Tril, result_keeps_self);
}

}  // namespace
}  // namespace gatherd::cuda

NB_MODULE(bare_kernels, module) { gatherd::cuda::Bind(module); }

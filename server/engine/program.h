// A request as the engine sees it. Each front end decodes its own messages into
// this, and checks the types and the Limits on the way. The engine checks what
// the parts say of each other.

#ifndef GATHERD_SERVER_ENGINE_PROGRAM_H_
#define GATHERD_SERVER_ENGINE_PROGRAM_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/op.h"
#include "kernels/tensor/tensor.h"
#include "server/store/store.h"
#include "server/store/write_ids.h"

namespace gatherd {

// Values are numbered from 0: first the inputs, then the results of the steps.
struct ValueNumber {
  uint32_t number = 0;
};

struct Step {
  // Calls `visit` with the number of each value that it uses as an index, or
  // beside one: the planner needs them all on the host.
  void ForEachIndex(auto visit) const {
    if (InfoOf(op).arguments == Arguments::kDimAndIndex) visit(index);
    if (op == Op::kEmbeddingBag) {
      visit(bags.indices);
      if (bags.offsets) visit(*bags.offsets);
      if (bags.per_sample_weights) visit(*bags.per_sample_weights);
    }
    for (const auto& item : key) {
      if (const auto* array = std::get_if<ValueNumber>(&item))
        visit(array->number);
    }
  }

  // The number of its index, if it has one and no other key item.
  std::optional<uint32_t> OnlyIndex() const {
    if (InfoOf(op).arguments == Arguments::kDimAndIndex) return index;
    if (key.size() != 1) return std::nullopt;
    const auto* array = std::get_if<ValueNumber>(&key.front());
    return array != nullptr ? std::optional(array->number) : std::nullopt;
  }

  Op op = Op::kIndex;
  uint32_t data = 0;

  // The op's Arguments say which of these count.
  absl::InlinedVector<BasicKeyItem<ValueNumber>, 2> key = {};
  int64_t dim = 0;
  uint32_t index = 0;
  int64_t diagonal = 0;
  BasicBags<uint32_t> bags = {};

  Convention convention = Convention::kNumpy;
  std::string device = {};  // If empty, where the data lives.
  std::string scope = {};

  // Why the front end could not decode it. The first step that fails is the one
  // to report, so this waits for its turn.
  absl::Status malformed = absl::OkStatus();
};

// A tensor at the start of a slot, which its client can still write to.
struct DeviceTensor {
  TensorType type;
  DeviceSlot slot;
};

struct ResidentRef {
  ResidentKey key;
  std::optional<uint64_t> written_in =
      std::nullopt;  // As in gatherd.v1.TensorRef.
};

// A Tensor has come with the request, and may borrow from its message or lie in
// the client's shared memory. A bare type's bytes come from Caller::Receive.
using Input = std::variant<Tensor, TensorType, ResidentRef, DeviceTensor>;

struct Output {
  struct Keep {
    std::string name = {};    // If empty, it belongs to the lease.
    std::string device = {};  // If empty, where it was computed.
    Convention convention = Convention::kNumpy;
  };

  uint32_t value = 0;
  std::optional<Keep> store = std::nullopt;  // If not, it is returned.
};

struct WriteStep {
  Step where;  // Its data is a resident input.
  uint32_t values = 0;
  std::optional<Alpha> alpha = std::nullopt;  // If set, the values are added.
};

struct Program {
  // Whether running it changes the store.
  bool changes() const { return stores() || (!explain && !writes.empty()); }

  bool stores() const {
    return !explain && std::ranges::any_of(outputs, [](const Output& output) {
      return output.store.has_value();
    });
  }

  // Null unless the write names a resident input, as it must.
  const ResidentRef* TargetOf(const WriteStep& write) const {
    const uint32_t input = write.where.data;
    return input < inputs.size() ? std::get_if<ResidentRef>(&inputs[input])
                                 : nullptr;
  }

  std::vector<Input> inputs = {};
  std::vector<Step> steps = {};
  std::vector<Output> outputs = {};
  std::vector<WriteStep> writes = {};
  std::optional<WriteId> write_id = std::nullopt;
  std::string lease = {};
  uint64_t ticket = 0;  // By which the lease's client can take its stores back.
  bool explain = false;  // Plans and reports, but returns and changes nothing.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_PROGRAM_H_

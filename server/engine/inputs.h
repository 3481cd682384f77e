#ifndef GATHERD_SERVER_ENGINE_INPUTS_H_
#define GATHERD_SERVER_ENGINE_INPUTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/graph.h"
#include "server/engine/job_context.h"
#include "server/engine/value.h"

namespace gatherd {

// The size of the inputs that come through the host.
int64_t SentBytes(const Program& program);

struct Inputs {
  std::vector<Value> values;
  std::vector<Buffer> to_receive;  // Of those whose bytes are still to come.
  // The first accelerator that the program involves, or else the CPU. Inputs
  // lie where it can read them without a copy.
  const Device* device = nullptr;
  // Those that asked whether they had been written to, and had.
  std::vector<uint32_t> written;
};

// Fails if the reference has seen writes that this server does not have.
absl::Status CheckHistory(const ResidentRef& ref, uint64_t history);

// Takes a snapshot of the resident inputs, all at one moment. Copies those that
// came with the program if it must, and makes room for the others.
Task<absl::StatusOr<Inputs>> OpenInputs(JobContext& job,
                                        std::span<const Uses> uses);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_INPUTS_H_

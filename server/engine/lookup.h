// A short cut for the commonest request. A Job costs it several times what
// planning and running do.

#ifndef GATHERD_SERVER_ENGINE_LOOKUP_H_
#define GATHERD_SERVER_ENGINE_LOOKUP_H_

#include <cstdint>
#include <optional>

#include "server/engine/engine.h"
#include "server/engine/program.h"

namespace gatherd {

// Whether the result is a row of a resident tensor for each element of input 1,
// which is a bare type.
bool LooksRowsUp(const Program& program);

// Runs such a program on this thread, with any `index` of that dtype. Gives
// nothing if it needs another device than the CPU or more than `most_bytes`, or
// fails: then RunJob serves it, or says why not.
std::optional<Tensor> TryLookup(Engine& engine, const Program& program,
                                const Tensor& index, int64_t most_bytes);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_LOOKUP_H_

// How the server would run a program. gatherd.v1.Explanation describes the
// fields.

#ifndef GATHERD_CLIENT_CPP_EXPLANATION_H_
#define GATHERD_CLIENT_CPP_EXPLANATION_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/tensor/tensor.h"

namespace gatherd {

struct Explanation {
  struct Pass {
    int step = 0;
    std::string op;
    TensorType type;
    std::string device;
    std::string reason;
    bool allocated = false;
    std::string kernel;
    int64_t bytes_moved = 0;
    int64_t index_bytes = 0;
  };

  struct Group {
    std::string scope;
    std::vector<int> steps;
    std::vector<Pass> passes;
  };

  // A few lines per group, for people.
  std::string ToString() const;

  std::vector<Group> groups;

  // How tensors on the caller's GPU travel: "within the GPU", or "through the
  // host, because" and why. Empty if there are none.
  std::string gpu_route = {};
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_EXPLANATION_H_

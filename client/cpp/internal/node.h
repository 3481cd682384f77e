#ifndef GATHERD_CLIENT_CPP_INTERNAL_NODE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_NODE_H_

#include <variant>

#include "absl/container/inlined_vector.h"
#include "client/cpp/expr.h"
#include "gatherd/v1/gatherd.pb.h"

namespace gatherd {

struct Expr::Node {
  ~Node();

  // A step's value numbers count within `operands`, until a request is built.
  std::variant<Tensor, StridedTensor, GpuTensor, RemoteTensor, v1::Step> what;
  absl::InlinedVector<Expr, 2> operands;  // The data comes first.
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_INTERNAL_NODE_H_

// What a client can ask for. Building an expression sends nothing and checks
// nothing; the server holds all the rules.

#ifndef GATHERD_CLIENT_CPP_EXPR_H_
#define GATHERD_CLIENT_CPP_EXPR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/gpu_tensor.h"
#include "client/cpp/strided_tensor.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/op.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// A handle to a tensor on the server. A named one follows its name; the other
// fields describe the generation that the handle was made from.
struct RemoteTensor {
  std::string address;  // Of its server, whose other clients may use it.
  std::string name;     // Empty if it is unnamed.
  std::string id;       // Empty if it is named.
  TensorType type;
  std::string device;
  uint64_t generation = 0;

  // An unnamed tensor is dropped when the last copy of this goes.
  std::shared_ptr<const void> ownership;

  // That of the library which it came from. Ops follow OpOptions, not this.
  Convention convention = Convention::kNumpy;

  // The server's history, once this handle or a copy has seen the tensor
  // written to, and until then 0. A server that has lost those writes refuses
  // the handle.
  std::shared_ptr<std::atomic<uint64_t>> written_in = nullptr;
};

struct OpOptions {
  std::string device = {};  // If empty, where the data lives.
  Convention convention = Convention::kNumpy;
  std::string scope = {};  // Steps that share one fuse into one group.
};

class Expr;
using KeyItem = BasicKeyItem<Expr>;
using Key = std::vector<KeyItem>;
using Bags = BasicBags<Expr>;

// A tensor to send, a resident one, or an op on other expressions. Immutable
// and cheap to copy. One that a request uses twice is sent and computed once.
class Expr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): each is an operand as it stands.
  Expr(Tensor tensor);
  Expr(StridedTensor tensor);
  Expr(GpuTensor tensor);
  Expr(RemoteTensor handle);
  // NOLINTEND(google-explicit-constructor)

  Expr Index(Key key, OpOptions options = {}) const;
  Expr IndexSelect(int64_t dim, Expr index, OpOptions options = {}) const;
  Expr Gather(int64_t dim, Expr index, OpOptions options = {}) const;
  Expr Tril(int64_t diagonal = 0, OpOptions options = {}) const;
  Expr Triu(int64_t diagonal = 0, OpOptions options = {}) const;
  Expr EmbeddingBag(const Bags& bags, OpOptions options = {}) const;

  // For a caller that picks the op at run time, among those whose Arguments are
  // a dim and an index, or a diagonal.
  Expr Apply(Op op, int64_t dim, Expr index, OpOptions options) const;
  Expr Apply(Op op, int64_t diagonal, OpOptions options) const;

  // Every op keeps its data's.
  DType dtype() const;

  // Defined in internal/node.h.
  struct Node;
  const Node& node() const { return *node_; }

 private:
  explicit Expr(std::shared_ptr<Node> node);

  std::shared_ptr<Node> node_;
};

// A change to elements of a resident tensor, for Client::Transact.
struct Write {
  // target[key] = values.
  static Write Assign(RemoteTensor target, Key key, Expr values,
                      OpOptions options = {}) {
    return {Expr(std::move(target)).Index(std::move(key), std::move(options)),
            std::move(values)};
  }

  // Adds alpha * source at the positions `index` along `dim`.
  static Write IndexAdd(RemoteTensor target, int64_t dim, Expr index,
                        Expr source, Alpha alpha = 1, OpOptions options = {}) {
    return {Expr(std::move(target))
                .IndexSelect(dim, std::move(index), std::move(options)),
            std::move(source), alpha};
  }

  Expr where;  // One op on a handle, which would read those elements.
  Expr values;
  std::optional<Alpha> alpha = std::nullopt;  // If set, they are added.
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_EXPR_H_

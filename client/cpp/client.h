// The C++ client. docs/cpp.md is its manual.
//
//   absl::StatusOr<gatherd::Client> client =
//       gatherd::Client::Connect("127.0.0.1:50051");
//   absl::StatusOr<gatherd::RemoteTensor> table = client->Open("emb");
//   absl::StatusOr<gatherd::Tensor> rows =
//       client->IndexSelect(*table, 0, gatherd::Tensor::View(ids));

#ifndef GATHERD_CLIENT_CPP_CLIENT_H_
#define GATHERD_CLIENT_CPP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/explanation.h"
#include "client/cpp/expr.h"
#include "client/cpp/options.h"
#include "client/cpp/result_stream.h"

namespace gatherd {

namespace internal {
class PreparedRequests;
class Session;
}  // namespace internal

struct PutOptions {
  // If empty, the tensor goes with its handle or its client.
  std::string name = {};
  // If empty, where the value is computed.
  std::string device = {};
  // That of the library which it comes from, for those who open it by name.
  Convention convention = Convention::kNumpy;
};

struct Store {
  Expr value;
  PutOptions options = {};
};

// All that one request can do. Its writes apply in order, and together with its
// stores or not at all. Its expressions see the tensors as they were before.
struct Transaction {
  std::vector<Expr> exprs = {};
  std::vector<Store> stores = {};
  std::vector<Write> writes = {};
  std::optional<ToGpu> to = std::nullopt;
};

struct Outputs {
  std::vector<Tensor> results;
  std::vector<RemoteTensor> stored;
  std::vector<GpuTensor> gpu_results =
      {};  // In place of `results`, given ToGpu.
};

// gatherd.v1.Device describes the fields.
struct DeviceInfo {
  std::string name;
  std::string health;  // "ready", "starting" or "unavailable".
  std::string last_fault;
  int64_t restarts = 0;
  int64_t memory_used = 0;
  int64_t memory_limit = 0;
  int64_t bytes_uploaded = 0;
  int64_t bytes_downloaded = 0;
  int64_t bytes_allocated = 0;
  std::string uuid = {};
};

// gatherd.v1.Shard describes the fields.
struct ShardInfo {
  struct Rows {
    std::string tensor;
    int64_t begin = 0;
    int64_t end = 0;
  };

  std::string address;
  bool own = false;
  std::string error;  // Empty if it answers and agrees.
  std::vector<Rows> rows;
  int64_t calls = 0;
  int64_t bytes = 0;
};

// The FAILED_PRECONDITION of a client that can make no more calls, as opposed
// to a server's refusal.
absl::Status ClosedError(absl::string_view message);
bool IsClosed(const absl::Status& status);

// Thread-safe, and calls from different threads overlap. Copies share their
// connections, which close with the last one. Results are the caller's to keep
// and to write to.
class Client {
 public:
  // Does nothing: a forked child can always go on using clients and handles.
  static void EnableFork() {}

  // `address` is "host:port" or "unix:path", or names replicas to spread calls
  // over: "host:port,host:port" or "dns:///name:port". Fails if no server
  // answers.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        ClientOptions options = {});

  // Starts `program`, a path or a name on PATH, as a server that ends with the
  // client or with this process.
  static absl::StatusOr<Client> StartPrivate(
      const std::string& program = "gatherd", ClientOptions options = {});

  // Asks grpc.health.v1 about the server or the device `service`: once, unless
  // `options` has a `wait`. This needs no token.
  static absl::StatusOr<bool> IsServing(const std::string& address,
                                        const ClientOptions& options = {},
                                        const std::string& service = "");

  // A copy whose calls are bound by `limits`.
  Client With(CallLimits limits) const {
    return Client(session_, std::move(limits));
  }

  const CallLimits& limits() const { return limits_; }

  absl::StatusOr<Tensor> Index(const Expr& data, Key key,
                               OpOptions options = {}) const {
    return Run(data.Index(std::move(key), std::move(options)));
  }
  absl::StatusOr<Tensor> IndexSelect(const Expr& data, int64_t dim, Expr index,
                                     OpOptions options = {}) const {
    return Run(data.IndexSelect(dim, std::move(index), std::move(options)));
  }
  absl::StatusOr<Tensor> Gather(const Expr& data, int64_t dim, Expr index,
                                OpOptions options = {}) const {
    return Run(data.Gather(dim, std::move(index), std::move(options)));
  }
  absl::StatusOr<Tensor> EmbeddingBag(const Expr& table, const Bags& bags,
                                      OpOptions options = {}) const {
    return Run(table.EmbeddingBag(bags, std::move(options)));
  }
  absl::StatusOr<Tensor> Tril(const Expr& data, int64_t diagonal = 0,
                              OpOptions options = {}) const {
    return Run(data.Tril(diagonal, std::move(options)));
  }
  absl::StatusOr<Tensor> Triu(const Expr& data, int64_t diagonal = 0,
                              OpOptions options = {}) const {
    return Run(data.Triu(diagonal, std::move(options)));
  }

  // Computes expressions in one round trip. A bare handle reads its tensor.
  absl::StatusOr<Tensor> Run(const Expr& expr) const;
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Expr> exprs) const;

  // Also keeps values on the server, where they appear together or not at all.
  absl::StatusOr<Outputs> Run(std::span<const Expr> exprs,
                              std::span<const Store> stores,
                              std::optional<ToGpu> to = std::nullopt) const;

  // The same with writes. If the answer is lost, it asks again, and the server
  // applies them once.
  absl::StatusOr<Outputs> Transact(const Transaction& transaction) const;

  // As those of Write, each in a transaction of its own.
  absl::Status Assign(RemoteTensor target, Key key, Expr values,
                      OpOptions options = {}) const;
  absl::Status IndexAdd(RemoteTensor target, int64_t dim, Expr index,
                        Expr source, Alpha alpha = 1,
                        OpOptions options = {}) const;

  // As Run, but holds only a few megabytes of the results at a time.
  absl::Status Stream(std::span<const Expr> exprs, ResultStream& results) const;

  // Has the result arrive on one of this process's GPUs.
  absl::StatusOr<GpuTensor> RunToGpu(const Expr& expr, int gpu) const;

  // Says how Run would go about it. This checks every step, and so computes the
  // boundary tensors, but returns and stores nothing.
  absl::StatusOr<Explanation> Explain(
      std::span<const Expr> exprs, std::span<const Store> stores = {},
      std::optional<ToGpu> to = std::nullopt) const;

  // Keeps a value on the server, atomically replacing any of the same name.
  absl::StatusOr<RemoteTensor> Put(const Expr& value,
                                   const PutOptions& options = {}) const;

  absl::StatusOr<RemoteTensor> Open(const std::string& name) const;

  // The named tensors, sorted by name.
  absl::StatusOr<std::vector<RemoteTensor>> Tensors() const;

  absl::Status Drop(const std::string& name) const;
  absl::Status Drop(const RemoteTensor& handle) const;

  absl::StatusOr<std::vector<DeviceInfo>> Devices() const;

  // By their numbers, as the server finds them now. None unless it has --shard.
  absl::StatusOr<std::vector<ShardInfo>> Shards() const;

  // These are as their blocking twins, but return at once. `done` is called
  // once, on one of the client's threads, where it holds up other calls until
  // it returns. Borrowed inputs must last until then.
  template <typename Result>
  using Done = std::function<void(Result)>;
  void RunAsync(std::vector<Expr> exprs, std::vector<Store> stores,
                Done<absl::StatusOr<Outputs>> done,
                std::optional<ToGpu> to = std::nullopt) const;
  std::future<absl::StatusOr<Outputs>> RunAsync(
      std::vector<Expr> exprs, std::vector<Store> stores = {}) const;
  void TransactAsync(Transaction transaction,
                     Done<absl::StatusOr<Outputs>> done) const;
  void ExplainAsync(std::vector<Expr> exprs, std::vector<Store> stores,
                    Done<absl::StatusOr<Explanation>> done,
                    std::optional<ToGpu> to = std::nullopt) const;
  void OpenAsync(std::string name,
                 Done<absl::StatusOr<RemoteTensor>> done) const;
  void TensorsAsync(Done<absl::StatusOr<std::vector<RemoteTensor>>> done) const;
  void DropAsync(const std::string& name, Done<absl::Status> done) const;
  void DropAsync(RemoteTensor handle, Done<absl::Status> done) const;
  void DevicesAsync(Done<absl::StatusOr<std::vector<DeviceInfo>>> done) const;

  const std::string& address() const;

  // Whether calls are spread over replicas, which rules out any change.
  bool uses_replicas() const;

  // Whether large tensors pass through shared memory, rather than through gRPC.
  bool uses_shared_memory() const;

  // Cancels the calls in flight and refuses new ones, frees the unnamed tensors
  // and stops a private server.
  void Close() const;

 private:
  friend class RowLookup;
  friend class RowWriter;

  explicit Client(std::shared_ptr<internal::Session> session,
                  CallLimits limits = {})
      : session_(std::move(session)), limits_(std::move(limits)) {}

  // Returns a client once its server has answered.
  static absl::StatusOr<Client> Greet(
      std::shared_ptr<internal::Session> session);

  std::shared_ptr<internal::Session> session_;
  CallLimits limits_;
};

// Looks rows of one table up, for less than a Run costs. Thread-safe.
class RowLookup {
 public:
  // As table.Index({ids}), or with Op::kIndexSelect as table.IndexSelect(0,
  // ids).
  RowLookup(Client client, RemoteTensor table, Op op = Op::kIndex,
            OpOptions options = {});

  absl::StatusOr<Tensor> Run(const Tensor& ids) const;
  void RunAsync(Tensor ids, Client::Done<absl::StatusOr<Tensor>> done) const;

 private:
  Client client_;
  std::shared_ptr<internal::PreparedRequests> requests_;
};

// Writes rows of one table, for less than an Assign costs. Thread-safe.
class RowWriter {
 public:
  RowWriter(Client client, RemoteTensor table, OpOptions options = {});

  // As client.Assign(table, {ids}, rows).
  absl::Status Assign(Tensor ids, Tensor rows) const;

 private:
  Client client_;
  std::shared_ptr<internal::PreparedRequests> requests_;
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_CLIENT_H_

// Times the features of interfaces.py through the C++ client, and prints each
// median in ms, in that script's order.
//
// usage: cpp_caller ADDRESS [CA_FILE]

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "client/cpp/client.h"

namespace gatherd {
namespace {

using Action = absl::FunctionRef<absl::Status()>;

absl::Status PrintMedian(Action call, Action before = absl::OkStatus) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::chrono::duration<double, std::milli>> times;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(300);
  while (times.size() < 5 || Clock::now() < end) {
    GATHERD_RETURN_IF_ERROR(before());
    const Clock::time_point start = Clock::now();
    GATHERD_RETURN_IF_ERROR(call());
    times.emplace_back(Clock::now() - start);
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2].count() << '\n';
  return absl::OkStatus();
}

// Times a feature on the small tensor, and then on the large one.
absl::Status PrintBoth(const auto& call, const auto& before) {
  for (const int n : {0, 1}) {
    GATHERD_RETURN_IF_ERROR(
        PrintMedian([&] { return call(n); }, [&] { return before(n); }));
  }
  return absl::OkStatus();
}

absl::Status TimeFeatures(const std::string& address,
                          const ClientOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(const Client client,
                           Client::Connect(address, options));
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor small, client.Open("small"));
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor large, client.Open("large"));
  const std::array<Expr, 2> resident = {small, large};
  GATHERD_ASSIGN_OR_RETURN(const std::vector<Tensor> local,
                           client.Run(resident));

  const auto nothing = [](int) { return absl::OkStatus(); };
  const auto put = [&](int n) {
    return client.Put(local[n], {.name = "doomed"}).status();
  };
  const auto get = [&](int n) { return client.Run(resident[n]).status(); };
  const auto drop = [&](int) { return client.Drop("doomed"); };
  const auto program = [&](int n) {
    return client.Tril(resident[n].Index({Slice{.step = -1}})).status();
  };
  GATHERD_RETURN_IF_ERROR(PrintBoth(put, nothing));
  GATHERD_RETURN_IF_ERROR(PrintBoth(get, nothing));
  GATHERD_RETURN_IF_ERROR(PrintBoth(drop, put));
  GATHERD_RETURN_IF_ERROR(
      PrintMedian([&] { return client.Tensors().status(); }));
  GATHERD_RETURN_IF_ERROR(PrintBoth(program, nothing));
  return PrintMedian([&] {
    return absl::IsOutOfRange(client.Index(resident[0], {int64_t{99}}).status())
               ? absl::OkStatus()
               : absl::InternalError("the index was not refused");
  });
}

}  // namespace
}  // namespace gatherd

int main(int argc, char** argv) {
  gatherd::ClientOptions options;
  if (argc > 2) options.tls.emplace().ca_file = argv[2];
  const absl::Status status =
      gatherd::TimeFeatures(argc > 1 ? argv[1] : "", options);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}

// Writes results to a file as they arrive, so that they need not fit in memory.

#ifndef GATHERD_CLIENT_CLI_DOWNLOAD_H_
#define GATHERD_CLIENT_CLI_DOWNLOAD_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "files/format.h"
#include "files/safetensors.h"

namespace gatherd::cli {

struct Download {
  std::string path;
  Format format = Format::kSafetensors;
  std::vector<std::string> names = {};  // One for each of `exprs`.
  std::vector<Expr> exprs = {};
  Convention convention = Convention::kNumpy;
};

// Adds resident tensors under their own names, to a download that has none.
void AddResidents(std::vector<RemoteTensor> tensors, Download& download);

// Takes one request, so the file shows one state of the server. Returns what it
// holds.
absl::StatusOr<std::vector<NamedType>> RunDownload(const Client& client,
                                                   const Download& download);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_DOWNLOAD_H_

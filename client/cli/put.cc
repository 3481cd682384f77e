#include "client/cli/put.h"

#include <filesystem>
#include <iostream>
#include <ranges>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cli/operands.h"
#include "client/cli/text.h"
#include "files/checkpoint.h"
#include "files/name_patterns.h"
#include "files/shard_index.h"

namespace gatherd::cli {
namespace {

bool IsFolder(const std::string& path) {
  std::error_code missing;
  return std::filesystem::is_directory(path, missing);
}

bool HasCheckpointSuffix(const std::string& path) {
  return HasTensorSuffix(path) || ShardIndex::IsAt(path);
}

absl::StatusOr<std::vector<NamedTensor>> ReadChosen(
    const Checkpoint::File& file) {
  GATHERD_ASSIGN_OR_RETURN(const TensorFile opened, file.Open());
  return opened.Read(file.entries, UnlimitedPool());
}

void WarnOfOmissions(const Checkpoint& checkpoint) {
  for (const std::string& path : checkpoint.passed_over)
    std::cerr << "gatherctl: passed over " << Printable(path) << '\n';
  for (const auto& [name, skipped] : checkpoint.skipped)
    std::cerr << "gatherctl: skipped " << Quote(name) << ": " << skipped.cause
              << '\n';
}

// Holds one file's tensors at a time.
absl::Status PutAll(const Client& client, const Flags& flags,
                    Printer& printer) {
  const std::string& path = flags.name;
  if (!HasCheckpointSuffix(path) && !IsFolder(path)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(path),
                     " is no tensor file, shard index or folder; to store a "
                     "tensor under that name, the order is put NAME DATA"));
  }
  GATHERD_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                           Checkpoint::Survey({&path, 1}, flags.patterns));
  std::vector<RemoteTensor> stored;
  const auto put_file = [&](const Checkpoint::File& file) -> absl::Status {
    GATHERD_ASSIGN_OR_RETURN(const auto tensors, ReadChosen(file));
    for (const auto& [name, tensor, convention] : tensors) {
      if (name.empty())
        return absl::InvalidArgumentError(file.path + ": a name is empty");
      GATHERD_ASSIGN_OR_RETURN(
          RemoteTensor remote,
          client.Put(tensor, {name, flags.device, convention}));
      stored.push_back(std::move(remote));
    }
    return absl::OkStatus();
  };
  for (const Checkpoint::File& file : checkpoint.files) {
    const absl::Status status = put_file(file);
    if (!status.ok() && !stored.empty()) {
      return WithNote(status, absl::StrCat("; tensors stored before that: ",
                                           stored.size()));
    }
    GATHERD_RETURN_IF_ERROR(status);
  }
  WarnOfOmissions(checkpoint);
  printer.Tensors(stored);
  return absl::OkStatus();
}

absl::StatusOr<Expr> ReadOneChosen(const Flags& flags, const std::string& path,
                                   Convention& origin) {
  GATHERD_ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                           Checkpoint::Survey({&path, 1}, flags.patterns));
  std::vector<std::string> names;
  for (const Checkpoint::File& file : checkpoint.files) {
    for (const FileEntry& entry : file.entries) names.push_back(entry.name);
  }
  // A skipped one may be the one that was meant.
  names.append_range(std::views::keys(checkpoint.skipped));
  if (names.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": it holds ", names.size(), " tensors",
        flags.patterns.empty() ? "" : " that match", " (", ListSomeNames(names),
        "); pick one with --only, or leave NAME out to keep their own names"));
  }
  GATHERD_ASSIGN_OR_RETURN(const auto tensors,
                           ReadChosen(checkpoint.files.front()));
  origin = tensors.front().convention;
  return tensors.front().tensor;
}

absl::StatusOr<Expr> OpenData(const Client& client, const Flags& flags,
                              const std::string& data, Convention& origin) {
  if (flags.patterns.empty() && !HasCheckpointSuffix(data)) {
    absl::StatusOr<Expr> operand = OpenOperand(client, data, &origin);
    if (ReasonOf(operand.status()) != Reason::kNoSuchTensor || !IsFolder(data))
      return operand;
  }
  return ReadOneChosen(flags, data, origin);
}

}  // namespace

absl::Status Put(const Client& client, const Flags& flags, Printer& printer) {
  if (!flags.source) return PutAll(client, flags, printer);
  // The server would keep an unnamed tensor only until this process ends.
  if (flags.name.empty()) return absl::InvalidArgumentError("NAME is empty");
  if (HasTensorSuffix(flags.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("NAME is ", Quote(flags.name),
                     ", which would be taken for a file; the "
                     "order is put NAME DATA"));
  }
  PutOptions options{flags.name, flags.device};
  GATHERD_ASSIGN_OR_RETURN(
      const Expr data,
      OpenData(client, flags, *flags.source, options.convention));
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor stored,
                           client.Put(data, options));
  printer.Stored(stored);
  return absl::OkStatus();
}

}  // namespace gatherd::cli

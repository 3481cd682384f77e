// Reads a list of ids from a text file, as people and their programs write one.

#ifndef GATHERD_CLIENT_CLI_ID_LIST_H_
#define GATHERD_CLIENT_CLI_ID_LIST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gatherd::cli {

// Whether `path` ends in .txt or .csv.
bool HasIdListSuffix(absl::string_view path);

// Reads integers that are one to a line, or all on one line. An error starts
// with the path.
absl::StatusOr<std::vector<int64_t>> ReadIdList(const std::string& path);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_ID_LIST_H_

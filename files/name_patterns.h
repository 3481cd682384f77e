// Shell patterns over the names of tensors, in which `*` also matches dots and
// slashes. A name always matches itself.

#ifndef GATHERD_FILES_NAME_PATTERNS_H_
#define GATHERD_FILES_NAME_PATTERNS_H_

#include <span>
#include <string>

#include "absl/status/status.h"

namespace gatherd {

bool MatchesPattern(const std::string& pattern, const std::string& name);

// No patterns at all choose every name.
bool IsChosen(std::span<const std::string> patterns, const std::string& name);

// NOT_FOUND, with some of `names`, if `pattern` matches none of them.
absl::Status CheckMatchesAny(const std::string& pattern,
                             std::span<const std::string> names);

// The first few, quoted, and how many more there are.
std::string ListSomeNames(std::span<const std::string> names);

}  // namespace gatherd

#endif  // GATHERD_FILES_NAME_PATTERNS_H_

#include "files/name_patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <functional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace gatherd {

bool MatchesPattern(const std::string& pattern, const std::string& name) {
  // Or else `?` would match a byte in one program, and a character in another.
  static auto* const kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const before = uselocale(kUtf8);
  const bool matches = fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  uselocale(before);
  return matches || pattern == name;
}

bool IsChosen(std::span<const std::string> patterns, const std::string& name) {
  return patterns.empty() ||
         std::ranges::any_of(patterns, std::bind_back(MatchesPattern, name));
}

absl::Status CheckMatchesAny(const std::string& pattern,
                             std::span<const std::string> names) {
  if (std::ranges::any_of(names, std::bind_front(MatchesPattern, pattern)))
    return absl::OkStatus();
  // The usual mistake is to give only a part of the name.
  const std::string part = absl::StrReplaceAll(pattern, {{"*", ""}});
  std::vector<std::string> likely_first(names.begin(), names.end());
  std::ranges::stable_partition(likely_first, [&](const std::string& name) {
    return absl::StrContains(name, part);
  });
  return absl::NotFoundError(absl::StrCat("no tensor's name matches ",
                                          Quote(pattern), "; there are ",
                                          ListSomeNames(likely_first)));
}

std::string ListSomeNames(std::span<const std::string> names) {
  constexpr size_t kMostShown = 5;
  if (names.empty()) return "none";
  std::string list;
  for (const std::string& name :
       names.first(std::min(names.size(), kMostShown)))
    absl::StrAppend(&list, list.empty() ? "" : ", ", Quote(name));
  if (names.size() > kMostShown)
    absl::StrAppend(&list, " and ", names.size() - kMostShown, " more");
  return list;
}

}  // namespace gatherd

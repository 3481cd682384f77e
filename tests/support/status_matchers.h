#ifndef GATHERD_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define GATHERD_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace gatherd {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline auto IsOk() {
  return testing::ResultOf([](const auto& result) { return StatusOf(result); },
                           absl::OkStatus());
}

// Matches a Status or StatusOr whose message contains `text`.
inline auto StatusIs(absl::StatusCode code, const std::string& text = "") {
  return testing::AllOf(
      testing::ResultOf(
          [](const auto& result) { return StatusOf(result).code(); }, code),
      testing::ResultOf(
          [](const auto& result) { return StatusOf(result).ToString(); },
          testing::HasSubstr(text)));
}

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_STATUS_MATCHERS_H_

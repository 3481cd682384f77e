#ifndef GATHERD_BASE_UTF8_H_
#define GATHERD_BASE_UTF8_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gatherd {

// Protobuf carries no other text, and does not say which field it refused.
// `what` is the subject of the error, such as "a name".
absl::Status CheckUtf8(absl::string_view what, absl::string_view text);

}  // namespace gatherd

#endif  // GATHERD_BASE_UTF8_H_

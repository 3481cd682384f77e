#ifndef GATHERD_SERVER_ENGINE_ITEM_H_
#define GATHERD_SERVER_ENGINE_ITEM_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/status.h"

namespace gatherd {

// Blames an error on one of a request's items, as "input 3: " does. OK stays
// OK, at no cost.
inline absl::Status InItem(absl::string_view kind, int64_t number,
                           const absl::Status& status) {
  if (status.ok()) return status;
  return WithContext(absl::StrCat(kind, " ", number), status);
}

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ITEM_H_

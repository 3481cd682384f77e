#include "client/cpp/explanation.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace gatherd {

std::string Explanation::ToString() const {
  std::vector<std::string> lines;
  for (int n = 0; const Group& group : groups) {
    const std::string scope =
        group.scope.empty() ? ""
                            : absl::StrCat(" (scope ", Quote(group.scope), ")");
    lines.push_back(absl::StrCat("group ", n++, scope, ": steps ",
                                 absl::StrJoin(group.steps, ", ")));
    for (const Pass& pass : group.passes) {
      lines.push_back(absl::StrCat(
          "  step ", pass.step, " (", pass.op, ") ", pass.reason, ": ",
          NameOf(pass.type.dtype), " ", FormatShape(pass.type.shape),
          pass.allocated ? ", allocated" : ", not allocated"));
      lines.push_back(absl::StrCat("    ", pass.device,
                                   " kernel: ", pass.kernel, "; moves ",
                                   pass.bytes_moved, " bytes with ",
                                   pass.index_bytes, " bytes of indices"));
    }
  }
  if (!gpu_route.empty()) lines.push_back("GPU tensors travel " + gpu_route);
  return absl::StrJoin(lines, "\n");
}

}  // namespace gatherd

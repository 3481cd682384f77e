#include "kernels/ascend/acl.h"

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd::ascend::acl {
namespace {

// Opens the first of `names` that loads. CANN does not survive a dlclose.
absl::StatusOr<void*> OpenLibrary(std::initializer_list<const char*> names) {
  std::string reasons;
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL)) return library;
    absl::StrAppend(&reasons, reasons.empty() ? "" : "; ", dlerror());
  }
  return absl::NotFoundError(
      absl::StrCat("cannot load CANN (", reasons,
                   "); install it and source its set_env.sh"));
}

template <typename Function>
bool Find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

absl::StatusOr<Api> Load() {
  GATHERD_ASSIGN_OR_RETURN(void* const runtime,
                           OpenLibrary({"libacl_rt.so", "libascendcl.so"}));
  GATHERD_ASSIGN_OR_RETURN(void* const descriptors,
                           OpenLibrary({"libnnopbase.so"}));
  GATHERD_ASSIGN_OR_RETURN(void* const indexing,
                           OpenLibrary({"libopapi_nn.so", "libopapi.so"}));
  // The split libraries must not be mixed with the single one.
  const bool split =
      dlopen("libopapi_nn.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  GATHERD_ASSIGN_OR_RETURN(
      void* const triangles,
      OpenLibrary({split ? "libopapi_math.so" : "libopapi.so"}));

  Api api;
  std::string missing;
  void* library = runtime;
  const auto require = [&](const char* name, auto& function) {
    if (!Find(library, name, function)) absl::StrAppend(&missing, " ", name);
  };
#define GATHERD_FIND(name, signature) Find(library, #name, api.name);
#define GATHERD_REQUIRE(name, signature) require(#name, api.name);
  GATHERD_ACL_RUNTIME(GATHERD_REQUIRE)
  GATHERD_ACL_OPTIONAL_RUNTIME(GATHERD_FIND)
  library = descriptors;
  GATHERD_ACL_DESCRIPTORS(GATHERD_REQUIRE)
  library = indexing;
  GATHERD_ACL_INDEX_OPERATORS(GATHERD_REQUIRE)
  library = triangles;
  GATHERD_ACL_TRIANGLE_OPERATORS(GATHERD_REQUIRE)
#undef GATHERD_FIND
#undef GATHERD_REQUIRE
  if (!missing.empty())
    return absl::NotFoundError("this release of CANN lacks" + missing);
  return api;
}

}  // namespace gatherd::ascend::acl

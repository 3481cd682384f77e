#include "server/engine/graph.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace gatherd {
namespace {

using Edges = std::vector<std::vector<int>>;

// Appends the unseen nodes that `node` reaches, each after its successors.
void PostOrder(const Edges& edges, int node, std::vector<bool>& seen,
               std::vector<int>& order) {
  if (seen[node]) return;
  seen[node] = true;
  for (const int next : edges[node]) PostOrder(edges, next, seen, order);
  order.push_back(node);
}

// Kosaraju's strongly connected components, from the edges in both directions.
Edges Components(const Edges& forward, const Edges& backward) {
  std::vector<bool> seen(forward.size());
  std::vector<int> order;
  for (int node = 0; node < std::ssize(forward); ++node)
    PostOrder(forward, node, seen, order);
  seen.assign(seen.size(), false);
  Edges components;
  for (const int node : std::views::reverse(order))
    PostOrder(backward, node, seen, components.emplace_back());
  return components;
}

}  // namespace

std::vector<Uses> CountUses(const v1::RunRequest& request) {
  const size_t inputs = request.inputs_size();
  std::vector<Uses> uses(inputs + request.steps_size());
  size_t defined = inputs;
  const auto use = [&](uint32_t value, Boundary boundary) {
    if (value >= defined) return;
    ++uses[value].count;
    uses[value].boundary = std::max(uses[value].boundary, boundary);
  };
  const auto read_by = [&](const v1::Step& reader) {
    if (reader.data() < inputs || reader.data() >= defined)
      return Boundary::kNone;
    const std::string& scope = request.steps(reader.data() - inputs).scope();
    if (scope.empty())
      return uses[reader.data()].count > 0 ? Boundary::kShared
                                           : Boundary::kNone;
    return scope == reader.scope() ? Boundary::kNone : Boundary::kLeavesScope;
  };
  for (const v1::Step& step : request.steps()) {
    use(step.data(), read_by(step));
    ForEachIndex(step, [&](uint32_t value) { use(value, Boundary::kIndex); });
    ++defined;
  }
  for (const v1::Output& output : request.outputs())
    use(output.value(), Boundary::kOutput);
  return uses;
}

absl::Status CheckScopes(const v1::RunRequest& request) {
  if (std::ranges::all_of(request.steps(), &std::string::empty,
                          &v1::Step::scope))
    return absl::OkStatus();
  // A scope is one node, numbered by its first step.
  const std::vector<int> node = FirstInScope(request);
  Edges readers(node.size());
  Edges sources(node.size());
  for (int n = 0; n < request.steps_size(); ++n) {
    const auto add_edge = [&](uint32_t value) {
      const int64_t source = int64_t{value} - request.inputs_size();
      if (source < 0 || source >= n) return;
      readers[node[source]].push_back(node[n]);
      sources[node[n]].push_back(node[source]);
    };
    add_edge(request.steps(n).data());
    ForEachIndex(request.steps(n), add_edge);
  }

  for (std::vector<int>& cycle : Components(readers, sources)) {
    std::erase_if(
        cycle, [&](int step) { return request.steps(step).scope().empty(); });
    if (cycle.size() < 2) continue;
    std::ranges::sort(cycle);
    const auto name = [&](std::string* out, int step) {
      *out += Quote(request.steps(step).scope());
    };
    return absl::InvalidArgumentError(absl::StrCat(
        "the scopes ", absl::StrJoin(cycle, ", ", name),
        " depend on each other in a cycle, so none can run as one group"));
  }
  return absl::OkStatus();
}

void ForEachIndex(const v1::Step& step,
                  absl::FunctionRef<void(uint32_t)> visit) {
  if (step.has_index_select()) visit(step.index_select().index());
  for (const v1::KeyItem& item : step.index().key()) {
    if (item.has_array()) visit(item.array());
  }
}

std::vector<int> FirstInScope(const v1::RunRequest& request) {
  absl::flat_hash_map<absl::string_view, int> firsts;
  std::vector<int> result(request.steps_size());
  for (int n = 0; n < request.steps_size(); ++n) {
    const std::string& scope = request.steps(n).scope();
    result[n] = scope.empty() ? n : firsts.try_emplace(scope, n).first->second;
  }
  return result;
}

}  // namespace gatherd

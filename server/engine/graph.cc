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

std::vector<Uses> CountUses(const Program& program) {
  const size_t inputs = std::ssize(program.inputs);
  std::vector<Uses> uses(inputs + std::ssize(program.steps));
  size_t defined = inputs;
  const auto use = [&](uint32_t value, Boundary boundary) {
    if (value >= defined) return;
    ++uses[value].count;
    uses[value].boundary = std::max(uses[value].boundary, boundary);
  };
  const auto read_by = [&](const Step& reader) {
    if (reader.data < inputs || reader.data >= defined) return Boundary::kNone;
    const Step& source = program.steps[reader.data - inputs];
    if (source.op == Op::kEmbeddingBag) return Boundary::kPooled;
    const std::string& scope = source.scope;
    if (scope.empty())
      return uses[reader.data].count > 0 ? Boundary::kShared : Boundary::kNone;
    return scope == reader.scope ? Boundary::kNone : Boundary::kLeavesScope;
  };
  for (const Step& step : program.steps) {
    use(step.data, read_by(step));
    step.ForEachIndex([&](uint32_t value) { use(value, Boundary::kIndex); });
    ++defined;
  }
  for (const Output& output : program.outputs)
    use(output.value, Boundary::kOutput);
  for (const WriteStep& write : program.writes) {
    use(write.where.data, Boundary::kNone);
    write.where.ForEachIndex(
        [&](uint32_t value) { use(value, Boundary::kIndex); });
    use(write.values, Boundary::kOutput);
  }
  return uses;
}

absl::Status CheckScopes(const Program& program) {
  if (std::ranges::all_of(program.steps, &std::string::empty, &Step::scope))
    return absl::OkStatus();
  // A scope is one node, numbered by its first step.
  const std::vector<int> node = FirstInScope(program);
  Edges readers(node.size());
  Edges sources(node.size());
  for (int n = 0; n < std::ssize(program.steps); ++n) {
    const auto add_edge = [&](uint32_t value) {
      const int64_t source = int64_t{value} - std::ssize(program.inputs);
      if (source < 0 || source >= n) return;
      readers[node[source]].push_back(node[n]);
      sources[node[n]].push_back(node[source]);
    };
    add_edge(program.steps[n].data);
    program.steps[n].ForEachIndex(add_edge);
  }

  for (std::vector<int>& cycle : Components(readers, sources)) {
    std::erase_if(cycle,
                  [&](int step) { return program.steps[step].scope.empty(); });
    if (cycle.size() < 2) continue;
    std::ranges::sort(cycle);
    const auto name = [&](std::string* out, int step) {
      *out += Quote(program.steps[step].scope);
    };
    return absl::InvalidArgumentError(absl::StrCat(
        "the scopes ", absl::StrJoin(cycle, ", ", name),
        " depend on each other in a cycle, so none can run as one group"));
  }
  return absl::OkStatus();
}

std::vector<int> FirstInScope(const Program& program) {
  absl::flat_hash_map<absl::string_view, int> firsts;
  std::vector<int> result(std::ssize(program.steps));
  for (int n = 0; n < std::ssize(program.steps); ++n) {
    const std::string& scope = program.steps[n].scope;
    result[n] = scope.empty() ? n : firsts.try_emplace(scope, n).first->second;
  }
  return result;
}

}  // namespace gatherd

#include "client/cli/load/report.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/load/chart.h"
#include "client/cli/text.h"

namespace gatherd::cli {
namespace {

constexpr absl::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>gatherd load test</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 900px; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.5rem; }
dt, th { font-weight: 600; }
dd { margin: 0; }
dd, .verdict { overflow-wrap: anywhere; }
.verdict { margin: .5rem 0; padding: .5rem 1rem; border-left: 4px solid; }
.passed { border-color: #009e73; background: #009e7320; }
.failed { border-color: #d55e00; background: #d55e0020; }
.stages { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th, td { padding: .4rem .3rem; border-bottom: 1px solid #8884; text-align: right;
         white-space: nowrap; font-variant-numeric: tabular-nums; }
svg text { paint-order: stroke; stroke: Canvas; stroke-width: 3px; }
</style>
<h1>gatherd load test</h1>
)";

// All text reaches the page through this.
std::string Element(absl::string_view tag, absl::string_view text,
                    absl::string_view attributes = "") {
  return absl::StrCat(
      "<", tag, attributes, ">",
      absl::StrReplaceAll(Printable(text),
                          {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}),
      "</", tag, ">\n");
}

std::string VerdictText(const LoadResults& results) {
  constexpr absl::string_view kFailed = R"( class="verdict failed")";
  std::string html;
  for (const std::string& failure : results.Failures())
    html += Element("p", "Failed " + failure, kFailed);
  if (results.interrupted)
    html += Element("p", "Interrupted: the last stage is cut short.", kFailed);
  if (!html.empty()) return html;
  std::string text = "Passed: every answer was checked and right";
  if (const auto limit = results.options.max_p99_ms)
    absl::StrAppend(&text, ", and p99 stayed within ", *limit, " ms");
  return Element("p", text + ".", R"( class="verdict passed")");
}

std::string Settings(const LoadResults& results) {
  std::string html = "<dl>\n";
  for (const Cell& setting : results.Settings())
    html += Element("dt", setting.heading) + Element("dd", setting.text);
  return html + "</dl>\n";
}

// The stages of one sweep, from the lightest to the heaviest.
using Sweep = std::multimap<double, const Stage*>;

Chart LatencyChart(const Sweep& sweep) {
  Chart chart{"Requests per second", "Latency in ms", /*logarithmic_y=*/true};
  for (const auto& [swept, stage] : sweep) {
    chart.points.push_back(
        {stage->Throughput(), stage->pace.rate ? FormatNumber(swept) + "/s"
                                               : absl::StrCat("×", swept)});
  }
  for (const auto& [name, share] : kPercentiles) {
    Chart::Line& line = chart.lines.emplace_back(Chart::Line{name});
    for (const auto& [swept, stage] : sweep)
      line.ys.push_back(stage->tally.latency.Milliseconds(share));
  }
  return chart;
}

Chart ThroughputChart(const Sweep& sweep, bool fixed_rate) {
  Chart chart{fixed_rate ? "Offered rate per second" : "Concurrency",
              "Requests per second"};
  chart.lines.resize(1);
  for (const auto& [swept, stage] : sweep) {
    chart.points.push_back({swept, FormatNumber(stage->Throughput())});
    chart.lines[0].ys.push_back(stage->Throughput());
  }
  return chart;
}

// A closed loop is one sweep over concurrency. Fixed rates are one sweep for
// each concurrency.
std::string Charts(const LoadResults& results) {
  const bool fixed_rate = !results.options.rates.empty();
  std::map<int, Sweep> sweeps;
  for (const Stage& stage : results.stages) {
    if (stage.tally.latency.count() == 0) continue;
    const auto& [concurrency, rate] = stage.pace;
    sweeps[fixed_rate ? concurrency : 0].emplace(rate.value_or(concurrency),
                                                 &stage);
  }
  std::string html;
  for (const auto& [concurrency, sweep] : sweeps) {
    const std::string where =
        fixed_rate ? absl::StrCat(", at concurrency ", concurrency) : "";
    absl::StrAppend(
        &html, Element("h2", "Latency against throughput" + where),
        Element("p", fixed_rate
                         ? "Each stage is labelled with its offered rate. "
                           "Latency counts from when a request was due."
                         : "Each stage is labelled with its concurrency."),
        DrawSvg(LatencyChart(sweep)));
    if (sweep.size() == 1) continue;
    absl::StrAppend(&html, Element("h2", "Throughput" + where),
                    DrawSvg(ThroughputChart(sweep, fixed_rate)));
  }
  return html;
}

std::string Stages(const LoadResults& results) {
  const auto row = [&](const Stage& stage, const char* tag,
                       std::string Cell::* part) {
    std::string html = "<tr>";
    for (const Cell& cell : results.Cells(stage))
      html += Element(tag, cell.*part);
    return html + "</tr>\n";
  };
  std::string html = Element("h2", "Stages") +
                     R"(<div class="stages"><table>)" +
                     row(results.stages.front(), "th", &Cell::heading);
  for (const Stage& stage : results.stages)
    html += row(stage, "td", &Cell::text);
  return html + "</table></div>\n";
}

}  // namespace

std::string HtmlReport(const LoadResults& results) {
  return absl::StrCat(kHead, VerdictText(results), Settings(results),
                      Stages(results), Charts(results), "</html>\n");
}

}  // namespace gatherd::cli

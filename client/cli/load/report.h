#ifndef GATHERD_CLIENT_CLI_LOAD_REPORT_H_
#define GATHERD_CLIENT_CLI_LOAD_REPORT_H_

#include <string>

#include "client/cli/load/results.h"

namespace gatherd::cli {

// A page that needs no scripts and no other files.
std::string HtmlReport(const LoadResults& results);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_REPORT_H_

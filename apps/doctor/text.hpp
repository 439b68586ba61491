#pragma once

// The doctor's advice as text for a terminal.

#include "strata/doctor/advice.hpp"

namespace strata::app {

namespace doctor = detail::doctor;

/// The checks, the table of Flash-Next's files, and the bottleneck.
std::string describe_findings(const doctor::advice& given);
/// The findings, followed by the recommended file and `serve_command`.
std::string describe_advice(const doctor::machine& pc, const doctor::advice& given);
/// The command line that serves the recommended file, or a small model if no file is recommended.
std::string serve_command(const doctor::machine& pc, const doctor::advice& given);

}  // namespace strata::app

#pragma once

#include <map>
#include <string_view>

namespace strata::app {

/// The contents of the web app's files by name: those in page/, and the libraries' files as "lib/NAME".
/// web.cmake generates the definition.
std::map<std::string_view, std::string_view> embedded_web_files();

}  // namespace strata::app

#pragma once

#include <map>
#include <string_view>

namespace strata::app {

/// The bytes of each file in page/, by name, and of each library, under lib/. web.cmake writes the
/// definition.
std::map<std::string_view, std::string_view> embedded_web_files();

}  // namespace strata::app

#include "strata/os/variables.hpp"

#ifndef _WIN32
#include <unistd.h>
#endif

#include <cstdlib>

#include "strata/core/fail.hpp"

namespace strata::detail {

std::map<std::string, std::string> all_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

void set_variable(const std::string& name, const std::string& value) {
#ifdef _WIN32
  const int status = ::_putenv_s(name.c_str(), value.c_str());
#else
  const int status = ::setenv(name.c_str(), value.c_str(), 1);
#endif
  if (status != 0) fail("cannot set the variable \"{}\"; give a name that is not empty and has no '='", name);
}

}  // namespace strata::detail

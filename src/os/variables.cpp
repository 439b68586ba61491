#include "strata/os/variables.hpp"

#include "strata/core/fail.hpp"
#include "variable_calls.hpp"

namespace strata::detail {

std::map<std::string, std::string> all_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = variable_entries(); entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

void set_variable(const std::string& name, const std::string& value) {
  if (!put_variable(name.c_str(), value.c_str()))
    fail("cannot set the variable \"{}\"; give a name that is not empty and has no '='", name);
}

}  // namespace strata::detail

#pragma once

// How error messages name the option to change. The library knows its options only as fields, such as
// `engine_options::max_context`. A program that has flags for them says once how it spells those.

#include <string>
#include <string_view>

namespace strata::detail {

/// The name of an option for use in a message. Unless the program has called `spell_options_with`, it is
/// "max_context", or with a `value`, "storage = mmap".
std::string option_name(std::string_view field, std::string_view value = {});

using option_speller = std::string (*)(std::string_view field, std::string_view value);

/// Sets how `option_name` spells options, for the whole process. Call it before starting any thread.
void spell_options_with(option_speller speller);

}  // namespace strata::detail

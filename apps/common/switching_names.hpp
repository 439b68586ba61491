#pragma once

// Looking a name up, among a program's options and in the switching table.

#include "common/switching.hpp"
#include "common/switching_table.hpp"

namespace strata::app {

/// How a name is written: `--max-context`, `max_context` or `STRATA_MAX_CONTEXT`.
enum class name_style { flag, key, variable };

/// `bare`, which has no dashes or prefix before it, in that style.
std::string spelt(std::string_view bare, name_style style);

/// The program's option that `name` stands for, or null. Letter case, and '_' for '-', do not matter.
const offered_option* find_option(std::span<const offered_option> offered, std::string_view name,
                                  name_style style);

/// The rules that list `name`, in order. A long flag is also a key.
std::vector<const switching_rule*> find_rules(std::string_view name, name_style style);

/// The option's or rule's name that `name` is a slip of the pen for. Empty if none is so near.
std::string nearest_name(std::span<const offered_option> offered, std::string_view name, name_style style);

}  // namespace strata::app

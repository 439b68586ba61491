#pragma once

#include <string>
#include <string_view>

#include "call_reader.hpp"

namespace strata::detail {

/// Reports the raw text of one parameter's value as JSON. It streams the value once it can only be a string,
/// and otherwise buffers it and decides the type at the end.
class value_writer {
 public:
  value_writer(call_listener& listener, json_kinds kinds) : listener_(&listener), kinds_(kinds) {}

  void add(std::string_view text);
  void end();

 private:
  bool is_surely_string() const;

  call_listener* listener_;
  json_kinds kinds_;
  std::string held_;
  bool streaming_ = false;
};

}  // namespace strata::detail

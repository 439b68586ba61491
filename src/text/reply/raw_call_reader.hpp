#pragma once

#include "call_reader.hpp"
#include "raw_value_reader.hpp"

namespace strata::detail {

/// The base of the readers whose values are raw text between tags: Qwen's and GLM's.
class raw_call_reader : public call_reader {
 public:
  using call_reader::call_reader;

 protected:
  /// Passes `byte` to `value_`. Once the value has ended, reads the tags that followed it.
  std::optional<leftover> read_value(char byte) {
    const std::optional<std::string> rest = value_ ? value_->push(byte) : std::nullopt;
    if (!rest) return std::nullopt;
    value_.reset();
    return push_all(*rest);
  }

  /// The same at the end of the reply. Returns whether those tags ended the call. If the value broke off, it
  /// clears `whole`.
  bool finish_value(bool& whole) {
    while (value_) {
      const std::optional<std::string> rest = value_->finish(whole);
      value_.reset();
      whole = rest.has_value();
      if (rest && push_all(*rest)) return true;
    }
    return false;
  }

  std::optional<raw_value_reader> value_;  ///< Set while a value is being read.

 private:
  /// Pushes each byte of `text`. Any that remain when the reader is done join the leftover.
  std::optional<leftover> push_all(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (auto rest = push(text[at])) return leftover{rest->text, rest->again.append(text.substr(at + 1))};
    }
    return std::nullopt;
  }
};

}  // namespace strata::detail

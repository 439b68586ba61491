#pragma once

// Limits on the size, depth and running time of a chat template. Templates come from downloaded model files,
// so they are not trusted.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::jinja {

inline constexpr std::size_t max_source_bytes = mib;
inline constexpr std::size_t max_name_bytes = 256;
inline constexpr int max_syntax_depth = 100;             ///< Nesting of blocks and expressions in the source.
inline constexpr int max_value_depth = 128;              ///< Nesting of lists and mappings.
inline constexpr int max_running_depth = 600;            ///< Nesting at run time, including macro calls.
inline constexpr std::size_t max_text_bytes = 64 * mib;  ///< The longest string, and so the longest output.
inline constexpr std::int64_t max_range = 100'000;       ///< Items in a `range`, as in Jinja's sandbox.

/// An error in a template that has no line number yet. The parser or interpreter catches it and calls
/// `fail_at_line`.
class template_error : public error {
 public:
  using error::error;
};

/// Throws the user-facing `error`, with the template's line number.
[[noreturn]] void fail_at_line(int line, std::string_view cause);

/// Limits the time and memory that one rendering may use. While a budget exists, all the work that its thread
/// does on template values is charged to it, and exceeding it throws `template_error`.
class budget {
 public:
  explicit budget(std::uint64_t steps);
  ~budget();
  budget(const budget&) = delete;
  budget& operator=(const budget&) = delete;

  /// Charges the thread's current budget. A step is one small operation, or reading or allocating a few dozen
  /// bytes.
  static void spend(std::uint64_t steps = 1);
  static void spend_bytes(std::size_t bytes) { spend(1 + bytes / 32); }

 private:
  std::uint64_t allowed_;
  std::uint64_t spent_ = 0;
  budget* outer_;
};

/// A recursion guard: increments `depth` for its own lifetime, and throws `template_error` at `limit`.
class nesting {
 public:
  nesting(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) fail<template_error>("nesting or recursion goes deeper than {} levels", limit);
    ++depth_;
  }
  ~nesting() { --depth_; }
  nesting(const nesting&) = delete;
  nesting& operator=(const nesting&) = delete;

 private:
  int& depth_;
};

}  // namespace strata::detail::jinja

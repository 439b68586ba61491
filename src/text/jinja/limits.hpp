#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::jinja {

inline constexpr std::size_t max_source_bytes = mib;
inline constexpr std::size_t max_name_bytes = 256;
inline constexpr int max_syntax_depth = 100;             ///< Of blocks and expressions in the source.
inline constexpr int max_value_depth = 128;              ///< Of lists and mappings inside each other.
inline constexpr int max_running_depth = 600;            ///< Of blocks and expressions, through macro calls.
inline constexpr std::size_t max_text_bytes = 64 * mib;  ///< Of any string, and so of the output.
inline constexpr std::int64_t max_range = 100'000;       ///< As in Jinja's sandbox.

/// A template's mistake, on its way to the code that knows the line.
class template_error : public error {
 public:
  using error::error;
};

/// Throws the `error` that users see.
[[noreturn]] void fail_at_line(int line, std::string_view cause);

/// Bounds the time and the memory of a rendering. While one exists, all the work that its thread does on
/// values is charged to it, and running out is a `template_error`.
class budget {
 public:
  explicit budget(std::uint64_t steps);
  ~budget();
  budget(const budget&) = delete;
  budget& operator=(const budget&) = delete;

  /// A step is one small operation, or reading or allocating a few dozen bytes.
  static void spend(std::uint64_t steps = 1);
  static void spend_bytes(std::size_t bytes) { spend(1 + bytes / 32); }

 private:
  std::uint64_t allowed_;
  std::uint64_t spent_ = 0;
  budget* outer_;
};

/// Counts one level of a recursion for as long as it exists.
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

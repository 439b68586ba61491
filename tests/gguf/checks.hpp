#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "strata/core/error.hpp"
#include "support/files.hpp"

namespace strata::test {

inline bool is_one_line(std::string_view message) { return message.find_first_of("\r\n") == message.npos; }

/// Checks that `action` throws one line of the form "CAUSE; CURE" that contains all `words`.
template <class Error = error, class Action>
void check_refusal(Action action, std::initializer_list<std::string_view> words) {
  std::string message = "nothing was thrown";
  try {
    action();
  } catch (const Error& problem) {
    message = problem.what();
  }
  CAPTURE(message);
  CHECK(is_one_line(message));
  CHECK(message.find("; ") != message.npos);
  for (const std::string_view word : words)
    CHECK_MESSAGE(message.find(word) != message.npos, std::string(word));
}

inline void copy_checkpoint(const std::string& name, const std::filesystem::path& to) {
  std::filesystem::create_directories(to);
  std::filesystem::copy(data_path("checkpoints/" + name), to);
}

/// Replaces the first occurrence of `from` in the file, which must contain it.
inline void edit_file(const std::filesystem::path& path, std::string_view from, std::string_view to) {
  std::string bytes = read_file(path);
  write_file(path, bytes.replace(bytes.find(from), from.size(), to));
}

}  // namespace strata::test

#pragma once

#include <stdexcept>

namespace strata {

/// Anything that stops a job. The message is one line that names the cause, then the cure.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked for something that makes no sense, as opposed to something that failed.
class usage_error : public error {
 public:
  using error::error;
};

}  // namespace strata

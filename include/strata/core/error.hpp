#pragma once

#include <stdexcept>

namespace strata {

/// The exception for any failure that Strata reports. Its message is one line that gives the cause and then
/// what to do about it.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An invalid argument, option or request, as opposed to a valid operation that failed.
class usage_error : public error {
 public:
  using error::error;
};

}  // namespace strata

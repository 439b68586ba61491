#pragma once

// The chat's terminal: line editing, history and Ctrl-C. libedit does the editing on POSIX, and the console
// itself on Windows.

#include <memory>
#include <string>

namespace strata::app {

struct typed_line {
  enum class ending { enter, interrupt, end_of_input };

  ending ended_by = ending::enter;
  std::string text;  ///< UTF-8. A paste may put line feeds in it.
};

/// While one exists, Ctrl-C does not end the program. There can be only one at a time.
class terminal {
 public:
  /// Returns null if nobody is typing, as when stdin is a pipe.
  static std::unique_ptr<terminal> open();
  virtual ~terminal() = default;

  /// Lets the user edit a line. The history of earlier lines is never written to a file.
  virtual typed_line read_line(const char* prompt) = 0;
  /// Whether Ctrl-C was pressed since `read_line` returned.
  virtual bool interrupted() const = 0;
};

bool stdout_is_terminal();

}  // namespace strata::app

#pragma once

// Starts another program and talks to it over its stdin and stdout.
//
// This calls posix_spawn and CreateProcess directly, because Boost.Process (1.81) does not suit a server that
// holds a model. On Linux it forks, which copies the page tables of all that memory, and its v2 launchers
// leak descriptors to the child and run our static destructors if the program is missing. On Windows it
// corrupts arguments such as {"a":1}, and has no option to limit the inherited handles to a list.

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace strata::detail {

/// What to run. All strings are UTF-8, and none is interpreted by a shell.
struct command {
  /// The program, which is looked up on this process's PATH, followed by its arguments.
  std::vector<std::string> words;
  std::map<std::string, std::string> environment;  ///< Added to ours, overriding any of the same name.
  std::string folder;                              ///< The working directory. Empty means ours.
};

/// A running child whose stdin and stdout are connected to this object. It inherits our stderr, and no other
/// open file or socket.
class child_process {
 public:
  /// Throws if the program cannot start.
  explicit child_process(const command& what);
  /// Closes the child's stdin and gives it a second to exit, then kills it and every process that it started.
  ~child_process();

  /// Sends as much of `input` as the child accepts and erases that part, and appends up to 64 KiB of the
  /// child's output to `output`. Waits at most `patience` for either. Returns false once its output has
  /// ended.
  bool exchange(std::string& input, std::string& output, std::chrono::milliseconds patience);

 private:
  struct state;

  std::unique_ptr<state> state_;
};

}  // namespace strata::detail

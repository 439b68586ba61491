#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace strata::detail {

/// All in UTF-8. No shell reads any of it.
struct command {
  std::vector<std::string>
      words;  ///< The program, which is sought on this process's PATH, then its arguments.
  std::map<std::string, std::string> environment;  ///< Laid over this process's.
  std::string folder;                              ///< Empty: this process's.
};

/// Another program, whose standard input and output are ours. It shares our standard error, and no other
/// file.
class child_process {
 public:
  /// Throws if the program cannot start.
  explicit child_process(const command& what);
  /// Closes its input and gives it a second to leave, then ends it and whatever it has started.
  ~child_process();

  /// Moves what it will take from the front of `input`, and appends up to 64 KiB of what it has written to
  /// `output`. Waits at most `patience` for either. Returns false once its output has ended.
  bool exchange(std::string& input, std::string& output, std::chrono::milliseconds patience);

 private:
  struct state;

  std::unique_ptr<state> state_;
};

}  // namespace strata::detail

#pragma once

// Reads characters from the terminal, and handles the signals that it sends. There can be only one `keyboard`
// at a time.

#include <array>
#include <csignal>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace strata::app {

class keyboard {
 public:
  /// Turns on bracketed paste in the terminal that the descriptor `screen` writes to. The terminal's present
  /// mode comes back if a signal ends or suspends the program.
  explicit keyboard(int screen);
  keyboard(const keyboard&) = delete;
  keyboard& operator=(const keyboard&) = delete;
  ~keyboard();

  /// Waits for a character, decoded by the thread's locale. CR, LF and CRLF all become one CR. Unset after
  /// Ctrl-C, at the end of the input, and whenever `take_redraw` has become true.
  std::optional<wchar_t> next();
  /// Whether text, rather than a key such as an arrow, follows sooner than anyone could type it.
  bool text_follows();

  bool closed() const { return closed_; }
  static bool interrupted();
  static void forget_interrupt();
  /// Whether the program was resumed or its window was resized since the last call.
  static bool take_redraw();

 private:
  /// Whether a byte is ready within this time.
  bool wait_for_byte(int milliseconds);

  std::vector<std::pair<int, struct sigaction>> earlier_actions_;
  std::array<char, 4096> bytes_{};
  std::size_t at_ = 0, end_ = 0;
  bool after_return_ = false;
  bool closed_ = false;
};

}  // namespace strata::app

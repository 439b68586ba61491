#include "keyboard.hpp"

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cwchar>
#include <string_view>

namespace strata::app {
namespace {

// Signal handlers use these.
std::atomic<bool> interrupt_seen, redraw_due;
termios shell_mode;
int paste_screen = -1;  ///< Stays -1 for a terminal that knows no escape sequences.

/// With bracketed paste on, a terminal sends ESC [200~ before pasted text and ESC [201~ after it.
void set_bracketed_paste(bool on) {
  const std::string_view order = on ? "\x1b[?2004h" : "\x1b[?2004l";
  if (paste_screen < 0) return;
  [[maybe_unused]] const auto written = ::write(paste_screen, order.data(), order.size());
}

void set_handler(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  ::sigaction(number, &action, nullptr);
}

/// Gives the terminal back, and lets the signal take its course. Only Ctrl-Z returns from that.
void leave_terminal(int number) {
  const int earlier_error = errno;
  termios chat_mode{};
  ::tcgetattr(STDIN_FILENO, &chat_mode);
  // Setting the mode from the background would stop the program, and the shell has its own mode by then.
  if (const pid_t foreground = ::tcgetpgrp(STDIN_FILENO); foreground < 0 || foreground == ::getpgrp()) {
    set_bracketed_paste(false);
    ::tcsetattr(STDIN_FILENO, TCSANOW, &shell_mode);
  }
  set_handler(number, SIG_DFL);
  std::raise(number);

  set_handler(number, leave_terminal);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &chat_mode);
  set_bracketed_paste(true);
  redraw_due = true;
  errno = earlier_error;
}

}  // namespace

keyboard::keyboard(int screen) {
  ::tcgetattr(STDIN_FILENO, &shell_mode);
  const char* type = std::getenv("TERM");
  paste_screen = type != nullptr && std::string_view(type) != "dumb" ? screen : -1;
  const auto handle = [&](int number, void (*handler)(int)) {
    struct sigaction earlier{};
    ::sigaction(number, nullptr, &earlier);
    if (earlier.sa_handler == SIG_IGN && handler == leave_terminal) return;
    earlier_actions_.emplace_back(number, earlier);
    set_handler(number, handler);
  };
  handle(SIGINT, [](int) { interrupt_seen = true; });
  handle(SIGWINCH, [](int) { redraw_due = true; });
  for (const int number : {SIGHUP, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP}) handle(number, leave_terminal);
  set_bracketed_paste(true);
}

keyboard::~keyboard() {
  set_bracketed_paste(false);
  for (const auto& [number, action] : earlier_actions_) ::sigaction(number, &action, nullptr);
}

bool keyboard::interrupted() { return interrupt_seen; }
void keyboard::forget_interrupt() { interrupt_seen = false; }
bool keyboard::take_redraw() { return redraw_due.exchange(false); }

bool keyboard::wait_for_byte(int milliseconds) {
  while (true) {
    if (at_ == end_) {
      pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
      if (closed_ || ::poll(&input, 1, milliseconds) <= 0) return false;
      const auto count = ::read(STDIN_FILENO, bytes_.data(), bytes_.size());
      closed_ = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
      if (count <= 0) return false;
      at_ = 0;
      end_ = static_cast<std::size_t>(count);
    }
    if (!std::exchange(after_return_, false) || bytes_[at_] != '\n') return true;
    ++at_;
  }
}

std::optional<wchar_t> keyboard::next() {
  // A signal ends the wait at once, unless it came just before it or went to another thread.
  constexpr int check_signals_ms = 250;
  constexpr wchar_t replacement = 0xFFFD, last_character = 0x10FFFF;
  std::mbstate_t state{};
  for (bool begun = false; !closed_ && !interrupt_seen && (begun || !redraw_due);) {
    if (!wait_for_byte(check_signals_ms)) continue;
    wchar_t character = 0;
    const auto used = static_cast<std::ptrdiff_t>(std::mbrtowc(&character, &bytes_[at_], 1, &state));
    // A byte that cuts a character short may itself start the next one.
    if (used != -1 || !begun) ++at_;
    begun = used == -2;
    if (begun) continue;
    if (used == -1 || character > last_character) return replacement;
    after_return_ = character == L'\r';
    return character == L'\n' ? L'\r' : character;
  }
  // The kernel discards pending input at Ctrl-C, so do the same with what has already been read.
  if (interrupt_seen) at_ = end_;
  return std::nullopt;
}

bool keyboard::text_follows() {
  constexpr int paste_gap_ms = 10;
  if (!wait_for_byte(paste_gap_ms)) return false;
  const auto byte = static_cast<unsigned char>(bytes_[at_]);
  return byte == '\t' || byte == '\r' || byte == '\n' || (byte >= ' ' && byte != 0x7F);
}

}  // namespace strata::app

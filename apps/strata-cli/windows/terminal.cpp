#include "strata-cli/terminal.hpp"

#include <windows.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <vector>

namespace strata::app {
namespace {

std::atomic<bool> interrupt_seen;

BOOL WINAPI on_console_event(DWORD event) {
  if (event != CTRL_C_EVENT) return FALSE;
  interrupt_seen = true;
  return TRUE;
}

bool is_console(DWORD stream) {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(stream), &mode) != 0;
}

std::string utf8_of(const std::wstring& text) {
  std::string bytes(3 * text.size(), '\0');
  bytes.resize(::WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), bytes.data(),
                                     static_cast<int>(bytes.size()), nullptr, nullptr));
  return bytes;
}

/// Uses the console's own line editor, which has the history too.
class console_terminal final : public terminal {
 public:
  console_terminal() { ::SetConsoleCtrlHandler(on_console_event, TRUE); }
  console_terminal(const console_terminal&) = delete;
  console_terminal& operator=(const console_terminal&) = delete;
  ~console_terminal() override { ::SetConsoleCtrlHandler(on_console_event, FALSE); }

  typed_line read_line(const char* prompt) override {
    constexpr wchar_t control_d = 0x04, control_z = 0x1A;
    std::fputs(prompt, stderr);
    std::wstring text;
    // The console returns a paste line by line, so the turn goes on while more text is waiting.
    while (!text.ends_with(L'\n') || text_follows()) {
      CONSOLE_READCONSOLE_CONTROL control{.nLength = sizeof(CONSOLE_READCONSOLE_CONTROL),
                                          .nInitialChars = 0,
                                          .dwCtrlWakeupMask = 1U << control_d,
                                          .dwControlKeyState = 0};
      DWORD count = 0;
      ::SetLastError(ERROR_SUCCESS);
      ::ReadConsoleW(input_, buffer_.data(), static_cast<DWORD>(buffer_.size()), &count, &control);
      if (count == 0) {
        if (::GetLastError() != ERROR_OPERATION_ABORTED) return {typed_line::ending::end_of_input};
        std::fputs("\n", stderr);
        return {typed_line::ending::interrupt};
      }
      text.append(buffer_.data(), count);
      if (text.front() == control_d || text.front() == control_z) return {typed_line::ending::end_of_input};
      if (text.back() == control_d) text.pop_back();
    }
    std::erase(text, L'\r');
    std::erase(text, control_d);
    text.pop_back();
    interrupt_seen = false;
    return {typed_line::ending::enter, utf8_of(text)};
  }

  bool interrupted() const override { return interrupt_seen; }

 private:
  /// Whether a character follows sooner than anyone could type it. Releasing Enter is an event too.
  bool text_follows() const {
    constexpr DWORD paste_gap_ms = 15;
    const auto is_waiting = [&] {
      std::vector<INPUT_RECORD> events(64);
      DWORD count = 0;
      ::PeekConsoleInputW(input_, events.data(), static_cast<DWORD>(events.size()), &count);
      events.resize(count);
      return std::ranges::any_of(events, [](const INPUT_RECORD& event) {
        return event.EventType == KEY_EVENT && event.Event.KeyEvent.bKeyDown &&
               event.Event.KeyEvent.uChar.UnicodeChar != 0;
      });
    };
    if (is_waiting()) return true;
    ::Sleep(paste_gap_ms);
    return is_waiting();
  }

  HANDLE input_ = ::GetStdHandle(STD_INPUT_HANDLE);
  /// Older consoles accept no longer a line than this buffer holds.
  std::vector<wchar_t> buffer_ = std::vector<wchar_t>(1 << 20);
};

}  // namespace

std::unique_ptr<terminal> terminal::open() {
  return is_console(STD_INPUT_HANDLE) ? std::make_unique<console_terminal>() : nullptr;
}

bool stdout_is_terminal() { return is_console(STD_OUTPUT_HANDLE); }

}  // namespace strata::app

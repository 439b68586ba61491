// Linked into every program. The program's manifest makes arguments, variables and paths UTF-8. This file
// does the same for the standard streams, from before `main` until after it.

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <array>
#include <cstdio>
#include <iostream>
#include <string>

namespace {

/// Reads console input as UTF-16 and converts it to UTF-8. When asked for UTF-8 directly, some consoles
/// return zeros for every character that is not ASCII.
class console_input : public std::streambuf {
 protected:
  int_type underflow() override {
    constexpr wchar_t control_z = 0x1A;
    std::wstring line;
    for (std::array<wchar_t, 1024> part{}; !line.ends_with(L'\n');) {
      DWORD count = 0;
      if (!::ReadConsoleW(::GetStdHandle(STD_INPUT_HANDLE), part.data(), part.size(), &count, nullptr) ||
          count == 0)
        return traits_type::eof();
      line.append(part.data(), count);
    }
    if (line.front() == control_z) return traits_type::eof();
    std::erase(line, L'\r');

    line_.resize(3 * line.size());
    line_.resize(::WideCharToMultiByte(CP_UTF8, 0, line.data(), static_cast<int>(line.size()), line_.data(),
                                       static_cast<int>(line_.size()), nullptr, nullptr));
    setg(line_.data(), line_.data(), line_.data() + line_.size());
    return traits_type::to_int_type(line_.front());
  }

 private:
  std::string line_;
};

class utf8_console {
 public:
  utf8_console() {
    ::SetConsoleOutputCP(CP_UTF8);
    // Binary mode keeps the C library from adding a carriage return to each line, and from
    // changing piped UTF-16.
    for (std::FILE* stream : {stdin, stdout, stderr}) ::_setmode(::_fileno(stream), _O_BINARY);
    // Microsoft's C library buffers stderr when it is a file or a pipe, but log lines must appear at once.
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    DWORD mode = 0;
    if (const HANDLE errors = ::GetStdHandle(STD_ERROR_HANDLE); ::GetConsoleMode(errors, &mode))
      ::SetConsoleMode(errors, mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    if (::GetConsoleMode(::GetStdHandle(STD_INPUT_HANDLE), &mode)) std::cin.rdbuf(&typed_);
  }
  utf8_console(const utf8_console&) = delete;
  utf8_console& operator=(const utf8_console&) = delete;

  /// Restores the code page, since it belongs to the console, which outlives this process.
  ~utf8_console() {
    std::fflush(stdout);
    std::cin.rdbuf(first_input_);
    ::SetConsoleOutputCP(first_code_page_);
  }

 private:
  UINT first_code_page_ = ::GetConsoleOutputCP();
  std::streambuf* first_input_ = std::cin.rdbuf();
  console_input typed_;
};

utf8_console console;

}  // namespace

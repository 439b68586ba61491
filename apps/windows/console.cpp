// Linked into every program. Its manifest makes arguments, variables and paths UTF-8; this does the same for
// the standard streams, from before `main` until after it.

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <array>
#include <cstdio>
#include <iostream>
#include <string>

namespace {

/// Some consoles turn all that is not ASCII into zeros when asked for UTF-8, so this asks for UTF-16.
class typed_text : public std::streambuf {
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
    // What is written stays as it is, with no carriage returns added.
    for (std::FILE* stream : {stdout, stderr}) ::_setmode(::_fileno(stream), _O_BINARY);
    // Microsoft's C library holds back what goes to a file or a pipe, and a log must not wait.
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    DWORD mode = 0;
    if (const HANDLE errors = ::GetStdHandle(STD_ERROR_HANDLE); ::GetConsoleMode(errors, &mode))
      ::SetConsoleMode(errors, mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    if (::GetConsoleMode(::GetStdHandle(STD_INPUT_HANDLE), &mode)) std::cin.rdbuf(&typed_);
  }
  utf8_console(const utf8_console&) = delete;
  utf8_console& operator=(const utf8_console&) = delete;

  /// The code page belongs to the console, which outlives us.
  ~utf8_console() {
    std::fflush(stdout);
    std::cin.rdbuf(first_input_);
    ::SetConsoleOutputCP(first_code_page_);
  }

 private:
  UINT first_code_page_ = ::GetConsoleOutputCP();
  std::streambuf* first_input_ = std::cin.rdbuf();
  typed_text typed_;
};

utf8_console console;

}  // namespace

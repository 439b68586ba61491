// MinGW's std::filesystem::path returns narrow strings as UTF-8, but decodes the ones it is given with the C
// library's locale, which cannot be UTF-8. cmake/windows/programs.cmake has the linker redirect that
// conversion here.

#include <windows.h>

#include <locale>

using converter = std::codecvt<wchar_t, char, std::mbstate_t>;

/// Replaces `converter::do_in`, and decodes UTF-8.
converter::result widen_utf8(const converter*, std::mbstate_t&, const char*, const char*, const char*&,
                             wchar_t*, wchar_t*, wchar_t*&) asm("__wrap_" STRATA_WIDENING_SYMBOL);

converter::result widen_utf8(const converter* /*self*/, std::mbstate_t& /*state*/, const char* from,
                             const char* from_end, const char*& from_next, wchar_t* to, wchar_t* to_end,
                             wchar_t*& to_next) {
  from_next = from;
  to_next = to;
  if (to_end - to < from_end - from) return converter::partial;
  const auto size = static_cast<int>(from_end - from);
  from_next = from_end;
  to_next += ::MultiByteToWideChar(CP_UTF8, 0, from, size, to, size);
  return converter::ok;
}

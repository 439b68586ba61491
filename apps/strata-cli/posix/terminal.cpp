#include "strata-cli/terminal.hpp"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <clocale>
#include <cwchar>
#include <string_view>
#include <vector>

#include "keyboard.hpp"

namespace strata::app {
namespace {

/// Makes this thread's locale UTF-8 for a while, whatever LANG says. libedit decodes and measures text by it.
class utf8_locale {
 public:
  utf8_locale() = default;
  utf8_locale(const utf8_locale&) = delete;
  utf8_locale& operator=(const utf8_locale&) = delete;
  ~utf8_locale() {
    ::uselocale(earlier_);
    if (own_ != nullptr) ::freelocale(own_);
  }

 private:
  static locale_t create() {
    const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return utf8 != nullptr ? utf8 : ::newlocale(LC_CTYPE_MASK, "", nullptr);
  }

  locale_t own_ = create();
  locale_t earlier_ = ::uselocale(own_);
};

std::string encode_in_locale(std::wstring_view text) {
  std::string bytes;
  std::array<char, MB_LEN_MAX> piece{};
  std::mbstate_t state{};
  for (const wchar_t character : text)
    if (const std::size_t size = std::wcrtomb(piece.data(), character, &state); size <= piece.size())
      bytes.append(piece.data(), size);
  return bytes;
}

class libedit_terminal final : public terminal {
 public:
  explicit libedit_terminal(std::FILE* screen) : screen_(screen), keys_(::fileno(screen)) {
    const utf8_locale locale;
    editor_.reset(::el_init("strata-cli", stdin, screen, stderr));
    if (!editor_) throw std::bad_alloc();
    EditLine* const editor = editor_.get();
    ::el_wset(editor, EL_CLIENTDATA, this);
    ::el_wset(editor, EL_EDITOR, L"emacs");
    ::el_wset(editor, EL_GETCFN, +[](EditLine* e, wchar_t* key) { return owner(e).give_key(*key); });
    ::el_set(editor, EL_PROMPT, +[](EditLine* e) { return owner(e).prompt_; });
    // The kernel's own line editing stays off during a reply too, or it would cut a paste at 4,095 bytes.
    ::el_wset(editor, EL_SETTY, L"-x", L"-icanon", L"-echo", L"-icrnl", nullptr);
    ::el_wset(editor, EL_SETTY, L"-d", L"-inlcr", L"-icrnl", nullptr);

    add_command<&libedit_terminal::enter>(L"strata-enter", {L"^M"});
    add_command<&libedit_terminal::paste>(L"strata-paste", {L"\\e[200~"});
    add_command<&libedit_terminal::older>(L"strata-older", {L"\\e[A", L"\\eOA", L"^P"});
    add_command<&libedit_terminal::newer>(L"strata-newer", {L"\\e[B", L"\\eOB", L"^N"});
    bind_keys(L"ed-insert", {L"^I"});
    bind_keys(L"ed-delete-next-char", {L"\\e[3~"});
    bind_keys(L"ed-delete-prev-word", {L"^W"});
    bind_keys(L"ed-move-to-beg", {L"\\e[1~"});
    bind_keys(L"ed-move-to-end", {L"\\e[4~"});
    bind_keys(L"ed-prev-word", {L"\\e[1;5D"});
    bind_keys(L"em-next-word", {L"\\e[1;5C"});
  }

  typed_line read_line(const char* prompt) override {
    const utf8_locale locale;
    prompt_ = prompt;
    keyboard::forget_interrupt();
    keyboard::take_redraw();
    shown_ = history_.size();
    int count = 0;
    const wchar_t* typed = ::el_wgets(editor_.get(), &count);
    if (keyboard::interrupted()) return {typed_line::ending::interrupt};
    if (typed == nullptr || count <= 0 || keys_.closed()) return {typed_line::ending::end_of_input};
    const std::wstring_view line(typed, count - 1);
    if (!line.empty() && (history_.empty() || history_.back() != line)) history_.emplace_back(line);
    return {typed_line::ending::enter, encode_in_locale(line)};
  }

  bool interrupted() const override { return keyboard::interrupted(); }

 private:
  /// libedit ends the line at this character. The keyboard never gives it.
  static constexpr wchar_t end_line = L'\n';

  static libedit_terminal& owner(EditLine* editor) {
    void* self = nullptr;
    ::el_wget(editor, EL_CLIENTDATA, &self);
    return *static_cast<libedit_terminal*>(self);
  }

  void bind_keys(const wchar_t* command, std::initializer_list<const wchar_t*> keys) {
    for (const wchar_t* key : keys) ::el_wset(editor_.get(), EL_BIND, key, command, nullptr);
  }

  template <void (libedit_terminal::*Command)()>
  void add_command(const wchar_t* name, std::initializer_list<const wchar_t*> keys) {
    const auto run = +[](EditLine* editor, wint_t /*key*/) -> unsigned char {
      (owner(editor).*Command)();
      return CC_REFRESH;
    };
    ::el_wset(editor_.get(), EL_ADDFN, name, name, run);
    bind_keys(name, keys);
  }

  std::optional<wchar_t> next_key() {
    while (true) {
      if (const std::optional<wchar_t> key = keys_.next()) return key;
      if (!keyboard::take_redraw()) return std::nullopt;
      std::fputc('\r', screen_);  // libedit draws the prompt wherever the cursor is.
      ::el_resize(editor_.get());
      ::el_wset(editor_.get(), EL_REFRESH);
    }
  }

  /// Returns the number of characters read, as libedit expects.
  int give_key(wchar_t& key) {
    key = next_key().value_or(end_line);
    return keys_.closed() ? 0 : 1;
  }

  void insert(std::wstring text) {
    std::erase(text, L'\0');
    std::ranges::replace(text, L'\r', L'\n');
    ::el_winsertstr(editor_.get(), text.c_str());
  }

  /// Inserts a bracketed paste in one piece, so that none of it acts as a key.
  void paste() {
    constexpr std::wstring_view closing = L"\x1b[201~";
    std::wstring text;
    while (!text.ends_with(closing)) {
      const std::optional<wchar_t> key = next_key();
      if (!key) return;
      text += *key;
    }
    text.resize(text.size() - closing.size());
    insert(std::move(text));
  }

  /// Sends the line, unless this line end lies inside a paste from a terminal that does not bracket it.
  void enter() {
    std::wstring text = L"\r";
    while (!keyboard::interrupted() && keys_.text_follows()) text += next_key().value_or(L'\0');
    if (text.ends_with(L'\r')) {
      text.pop_back();
      ::el_wpush(editor_.get(), std::wstring(1, end_line).c_str());
    }
    insert(std::move(text));
  }

  // libedit's own history is not used, because Up and then Down would cut the unsent line at 1,024
  // characters.
  void older() {
    if (shown_ > 0) show(shown_ - 1);
  }
  void newer() {
    if (shown_ < history_.size()) show(shown_ + 1);
  }
  void show(std::size_t index) {
    const LineInfoW& line = *::el_wline(editor_.get());
    if (shown_ == history_.size()) unsent_.assign(line.buffer, line.lastchar);
    const auto length = static_cast<int>(line.lastchar - line.buffer);
    ::el_cursor(editor_.get(), length);
    ::el_deletestr(editor_.get(), length);
    shown_ = index;
    insert(index < history_.size() ? history_[index] : unsent_);
  }

  std::FILE* screen_;
  keyboard keys_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, ::el_end};
  const char* prompt_ = "";
  std::vector<std::wstring> history_;
  std::wstring unsent_;
  std::size_t shown_ = 0;  ///< The line of the history that is being edited, or its size for the unsent one.
};

}  // namespace

std::unique_ptr<terminal> terminal::open() {
  if (::isatty(STDIN_FILENO) == 0) return nullptr;
  for (std::FILE* screen : {stderr, stdout})
    if (::isatty(::fileno(screen)) != 0) return std::make_unique<libedit_terminal>(screen);
  return nullptr;
}

bool stdout_is_terminal() { return ::isatty(STDOUT_FILENO) != 0; }

}  // namespace strata::app

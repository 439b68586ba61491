#include "strata/os/child_process.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cwchar>

#include "strata/core/fail.hpp"
#include "system.hpp"

namespace strata::detail {

using namespace windows;

namespace {

using owned_handle = std::shared_ptr<void>;

constexpr DWORD most_bytes = 64 << 10;

owned_handle own(HANDLE made) {
  if (!made || made == INVALID_HANDLE_VALUE)
    fail("cannot make a channel to another program ({}); close other programs", describe_error());
  return {made, ::CloseHandle};
}

std::wstring widened(const std::string& text) { return std::filesystem::path(text).native(); }

/// A pipe to or from the child, with at most one transfer in flight. It is a named pipe because anonymous
/// pipes do not support overlapped (asynchronous) I/O.
class channel {
 public:
  explicit channel(bool inward)
      : inward_(inward), event_(own(::CreateEventW(nullptr, TRUE, FALSE, nullptr))) {
    static std::atomic<unsigned> count;
    const std::string name = fmt::format(R"(\\.\pipe\strata-{}-{})", ::GetCurrentProcessId(), count++);
    const DWORD direction = inward ? PIPE_ACCESS_INBOUND : PIPE_ACCESS_OUTBOUND;
    ours_ =
        own(::CreateNamedPipeA(name.c_str(), direction | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
                               PIPE_REJECT_REMOTE_CLIENTS, 1, most_bytes, most_bytes, 0, nullptr));
    SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
    const DWORD access = inward ? GENERIC_WRITE | FILE_READ_ATTRIBUTES : GENERIC_READ | FILE_WRITE_ATTRIBUTES;
    theirs = own(::CreateFileA(name.c_str(), access, 0, &inherited, OPEN_EXISTING, 0, nullptr));
  }
  channel(const channel&) = delete;
  channel& operator=(const channel&) = delete;
  ~channel() { close(); }

  bool idle() const { return ours_ && !busy_; }
  bool ended() const { return !ours_; }
  /// The event that signals the end of the current transfer, or null if none is in flight.
  HANDLE progress() const { return busy_ ? event_.get() : nullptr; }

  /// Starts writing `bytes`, or on an inward pipe starts reading into them.
  void start(std::string bytes) {
    bytes_ = std::move(bytes);
    transfer_ = {.hEvent = event_.get()};
    const auto size = static_cast<DWORD>(bytes_.size());
    const BOOL done = inward_ ? ::ReadFile(ours_.get(), bytes_.data(), size, nullptr, &transfer_)
                              : ::WriteFile(ours_.get(), bytes_.data(), size, nullptr, &transfer_);
    busy_ = done || ::GetLastError() == ERROR_IO_PENDING;
    if (!busy_) close();
  }

  /// Returns the bytes transferred if the transfer has finished, and otherwise nothing.
  std::string_view finish() {
    if (!busy_) return {};
    DWORD count = 0;
    const bool done = ::GetOverlappedResult(ours_.get(), &transfer_, &count, FALSE);
    const DWORD code = done ? ERROR_SUCCESS : ::GetLastError();
    if (code == ERROR_IO_INCOMPLETE) return {};
    busy_ = false;
    // Windows cancels a transfer when the thread that started it exits. The pipe is still usable then.
    if (!done && code != ERROR_OPERATION_ABORTED) close();
    return {bytes_.data(), count};
  }

  void close() {
    if (DWORD count = 0; busy_) {
      ::CancelIoEx(ours_.get(), &transfer_);
      ::GetOverlappedResult(ours_.get(), &transfer_, &count, TRUE);
    }
    busy_ = false;
    ours_.reset();
  }

  owned_handle theirs;

 private:
  bool inward_;
  bool busy_ = false;
  owned_handle event_, ours_;
  OVERLAPPED transfer_{};
  std::string bytes_;
};

/// Quotes the arguments so that the child's C runtime splits them back exactly. In its rules a backslash is
/// an escape only before a quote.
std::wstring command_line_of(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    if (!word.empty() && word.find_first_of(" \t\n\v\"") == std::string::npos) {
      line += word;
      continue;
    }
    line += '"';
    std::size_t slashes = 0;
    for (const char letter : word) {
      if (letter == '"') line.append(slashes + 1, '\\');
      slashes = letter == '\\' ? slashes + 1 : 0;
      line += letter;
    }
    line.append(slashes, '\\') += '"';
  }
  return widened(line);
}

/// Builds the child's environment block. Windows requires it sorted by name, and names are case-insensitive.
std::wstring environment_with(const std::map<std::string, std::string>& changes) {
  const auto before = [](const std::wstring& a, const std::wstring& b) {
    return ::CompareStringOrdinal(a.c_str(), -1, b.c_str(), -1, TRUE) == CSTR_LESS_THAN;
  };
  std::map<std::wstring, std::wstring, decltype(before)> variables;
  for (const auto& [name, value] : changes) variables[widened(name)] = widened(value);
  const std::unique_ptr<wchar_t, decltype(&::FreeEnvironmentStringsW)> own_block(::GetEnvironmentStringsW(),
                                                                                 ::FreeEnvironmentStringsW);
  for (const wchar_t* entry = own_block.get(); entry && *entry; entry += std::wcslen(entry) + 1) {
    if (const wchar_t* equals = std::wcschr(entry + 1, L'='))
      variables.emplace(std::wstring(entry, equals), equals + 1);
  }
  std::wstring block;
  for (const auto& [name, value] : variables) block += name + L'=' + value + L'\0';
  return block + L'\0';
}

[[noreturn]] void cannot_start(const command& what, DWORD code) {
  fail("cannot start {}{} ({}); install it or correct the path, and start a script such as npx with cmd /c",
       what.words[0], what.folder.empty() ? "" : " in " + what.folder, describe_error(code));
}

/// Finds the program as an .exe on PATH. CreateProcess's own search would try the working directory first,
/// and would run a batch file through cmd.exe, which allows shell injection through the arguments.
std::wstring find_program(const command& what) {
  std::filesystem::path name(what.words[0]);
  if (name.has_parent_path()) name = std::filesystem::absolute(what.folder / name);
  if (::lstrcmpiW(name.extension().c_str(), L".exe") != 0) name += ".exe";
  std::wstring found(MAXSHORT, L'\0');
  found.resize(::SearchPathW(::_wgetenv(L"PATH"), name.c_str(), nullptr, MAXSHORT, found.data(), nullptr));
  if (found.empty()) cannot_start(what, ERROR_FILE_NOT_FOUND);
  return found;
}

/// An inheritable copy of our stderr handle, or NUL if we have none.
owned_handle error_output() {
  const HANDLE self = ::GetCurrentProcess();
  HANDLE copy = nullptr;
  if (::DuplicateHandle(self, ::GetStdHandle(STD_ERROR_HANDLE), self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS))
    return own(copy);
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  return own(::CreateFileW(L"NUL", GENERIC_WRITE, share_all, &inherited, OPEN_EXISTING, 0, nullptr));
}

/// Starts the child suspended and assigns it to `job` before it runs, so that all its descendants are in the
/// job too. It inherits only its three standard handles.
owned_handle spawn(const command& what, HANDLE input, HANDLE output, HANDLE job) {
  const std::wstring program = find_program(what), folder = widened(what.folder);
  std::wstring line = command_line_of(what.words), environment = environment_with(what.environment);
  const owned_handle errors = error_output();

  HANDLE shared[] = {input, output, errors.get()};
  SIZE_T size = 0;
  ::InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<std::byte> room(size);
  STARTUPINFOEXW start{.StartupInfo = {.cb = sizeof start,
                                       .dwFlags = STARTF_USESTDHANDLES,
                                       .hStdInput = input,
                                       .hStdOutput = output,
                                       .hStdError = errors.get()},
                       .lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(room.data())};
  if (!::InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &size))
    cannot_start(what, ::GetLastError());
  const std::shared_ptr<void> listed(start.lpAttributeList, ::DeleteProcThreadAttributeList);

  constexpr DWORD flags =
      CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;
  PROCESS_INFORMATION child{};
  if (!::UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, shared,
                                   sizeof shared, nullptr, nullptr) ||
      !::CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE, flags, environment.data(),
                        folder.empty() ? nullptr : folder.c_str(), &start.StartupInfo, &child))
    cannot_start(what, ::GetLastError());
  const owned_handle thread = own(child.hThread);
  ::AssignProcessToJobObject(job, child.hProcess);
  ::ResumeThread(child.hThread);
  return own(child.hProcess);
}

}  // namespace

struct child_process::state {
  channel input{false}, output{true};
  owned_handle job = own(::CreateJobObjectW(nullptr, nullptr));
  owned_handle child{};
};

child_process::child_process(const command& what) : state_(std::make_unique<state>()) {
  if (what.words.empty()) fail("a command is empty; name a program");
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
  ::SetInformationJobObject(state_->job.get(), JobObjectExtendedLimitInformation, &limits, sizeof limits);
  state_->child = spawn(what, state_->input.theirs.get(), state_->output.theirs.get(), state_->job.get());
  state_->input.theirs.reset();
  state_->output.theirs.reset();
}

child_process::~child_process() {
  constexpr DWORD a_second = 1000;
  state_->input.close();
  if (::WaitForSingleObject(state_->child.get(), a_second) != WAIT_OBJECT_0)
    ::TerminateProcess(state_->child.get(), 1);
}

bool child_process::exchange(std::string& input, std::string& output, std::chrono::milliseconds patience) {
  channel &to = state_->input, &from = state_->output;
  if (to.idle() && !input.empty()) {
    to.start(input.substr(0, most_bytes));
    input.erase(0, most_bytes);
  }
  if (to.ended()) input.clear();
  if (from.idle()) from.start(std::string(most_bytes, '\0'));
  if (from.ended()) return false;

  const HANDLE events[] = {from.progress(), to.progress()};
  ::WaitForMultipleObjects(to.progress() ? 2 : 1, events, FALSE, static_cast<DWORD>(patience.count()));
  to.finish();
  output += from.finish();
  return !from.ended();
}

}  // namespace strata::detail

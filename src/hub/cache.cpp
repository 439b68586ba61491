#include "cache.hpp"

#include <algorithm>
#include <fstream>
#include <map>

#include "strata/core/fail.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::detail {

namespace fs = std::filesystem;

repository_cache::repository_cache(const fs::path& cache, std::string repository)
    : folder_(cache / ("models--" + repository.replace(repository.find('/'), 1, "--"))) {}

fs::path repository_cache::lock_for(std::string_view blob) const {
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  create_folder(locks);
  return locks / fmt::format("{}.lock", blob);
}

std::string repository_cache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return commit;
}

std::vector<fs::path> repository_cache::snapshots() const {
  const std::string main = main_commit();
  std::error_code ignored;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> by_age;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", ignored))
    by_age.emplace(
        entry.path().filename() == main ? fs::file_time_type::max() : entry.last_write_time(ignored),
        entry.path());
  std::vector<fs::path> folders;
  folders.reserve(by_age.size());
  for (const auto& [age, folder] : by_age) folders.push_back(folder);
  return folders;
}

void repository_cache::link(std::string_view commit, std::string_view path, std::string_view blob) const {
  const fs::path name = snapshot(commit) / path;
  create_folder(name.parent_path());
  std::error_code problem;
  fs::remove(name, problem);
  fs::create_symlink((blobs() / blob).lexically_relative(name.parent_path()), name, problem);
  // On a file system without symbolic links, such as exFAT, move the blob into the snapshot instead.
  if (problem) fs::rename(blobs() / blob, name, problem);
  if (problem) fail("cannot create {}: {}; check the permissions", name.string(), problem.message());
}

void repository_cache::set_main(std::string_view commit) const {
  if (main_commit() == commit) return;
  create_folder(folder_ / "refs");
  const file_lock lock(lock_for("main"));
  staged_file reference(folder_ / "refs" / "main", staged_file::mode::fresh);
  reference.append(std::as_bytes(std::span(commit)));
  reference.commit();
}

std::vector<std::string> files_under(const fs::path& folder, int depth) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file(ignored)) paths.push_back(name);
    if (depth == 0 || !entry.is_directory(ignored)) continue;
    for (const std::string& inner : files_under(entry.path(), depth - 1))
      paths.push_back(fmt::format("{}/{}", name, inner));
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace strata::detail

#include "repository.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "partial_blob.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/header_only.hpp"
#include "strata/gguf/json_node.hpp"
#include "strata/gguf/names.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr int max_pages = 100;
constexpr int max_fruitless_attempts = 4;
constexpr std::chrono::seconds longest_wait{600};  // Hugging Face's rate limit window is five minutes.
constexpr std::uint64_t max_page_bytes = 16 * mib;
constexpr std::uint64_t first_header_bytes = mib;
constexpr std::int64_t max_file_bytes = std::int64_t{1} << 44;

bool is_checksum(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool stays_inside(std::string_view path) {
  for (std::size_t slash = path.find('/'); slash != path.npos; slash = path.find('/')) {
    if (!is_plain_file_name(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_plain_file_name(path);
}

bool has_size(const fs::path& path, std::uint64_t size) {
  std::error_code ignored;
  return fs::file_size(path, ignored) == size;
}

}  // namespace

repository::repository(const hub_settings& settings, const std::string& name)
    : settings_(settings), name_(name), cache_(settings.downloads, name) {
  if (settings.offline)
    fail<hub_unreachable>("hf:{} is not in the cache; unset HF_HUB_OFFLINE to download it", name);
  const std::string api = fmt::format("{}/api/models/{}", settings.endpoint, name);
  std::string url = api + "/revision/main";
  const json_node commit = read_page(url)["sha"];
  if (!is_checksum(commit.text())) commit.reject("a commit's hash");
  commit_ = commit.text();

  url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
  for (int page = 0; !url.empty(); ++page) {
    if (page == max_pages)
      fail("hf:{} lists more than {} pages of files; download the model by hand", name, page);
    for (const json_node& entry : read_page(url).elements()) {
      if (entry["type"].text() != "file" || !stays_inside(entry["path"].text())) continue;
      files_[std::string(entry["path"].text())] = {
          .size = static_cast<std::uint64_t>(entry["size"].integer(0, max_file_bytes)),
          .checksum = std::string(entry["lfs"].or_else(entry)["oid"].text())};
    }
  }
}

json_node repository::read_page(std::string& url) const {
  // A mirror forwards next-page links that point at the real hub, so use only the query from each link.
  const std::string route = url.substr(0, url.find('?'));
  for (int attempt = 1;; ++attempt) {
    std::string body;
    const http_outcome outcome =
        http_get({url, settings_.token, settings_.certificates}, [&](std::string_view bytes, bool) {
          body += bytes;
          if (body.size() > max_page_bytes)
            fail("the hub's answer about hf:{} does not end; check HF_ENDPOINT", name_);
        });
    if (outcome.failure.empty()) {
      const std::size_t query = outcome.next_page.find('?');
      url = query == std::string::npos ? "" : route + outcome.next_page.substr(query);
      return json_node::parse(body, fmt::format("the hub's answer about hf:{}", name_));
    }
    if (outcome.status == 0 || !outcome.transient || attempt == max_fruitless_attempts)
      report(outcome, "the files");
    wait_to_retry(outcome, attempt, "the files");
  }
}

void repository::wait_to_retry(const http_outcome& outcome, int failures, std::string_view what) const {
  if (outcome.wait > longest_wait) report(outcome, what);
  if (outcome.wait.count() > 0)
    fmt::print(stderr, "The hub is busy ({}); trying again in {}.\n", outcome.failure,
               format_count(outcome.wait.count(), "second"));
  std::this_thread::sleep_for(outcome.wait + settings_.retry_pause * failures);
}

void repository::report(const http_outcome& outcome, std::string_view what) const {
  const std::string cause = fmt::format("cannot get {} of hf:{} ({})", what, name_, outcome.failure);
  if (outcome.status == 404) fail("{}; check the name, and set HF_TOKEN if the repository is private", cause);
  if (outcome.status == 401 || outcome.status == 403)
    fail("{}; check the name, or accept the model's terms on its page and {}", cause,
         settings_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN may read it");
  if (outcome.untrusted)
    fail<hub_unreachable>("{}; set SSL_CERT_FILE to a PEM file with the certificate of the mirror or proxy",
                          cause);
  if (outcome.status == 429)
    fail<hub_unreachable>(
        "{}; the hub limits requests, so run the command again {}{}", cause,
        outcome.wait.count() > 0 ? "in " + format_count(outcome.wait.count(), "second") : "later",
        settings_.token.empty() ? ", or set HF_TOKEN" : "");
  fail<hub_unreachable>("{}; check the network and HF_ENDPOINT, then run the command again to resume", cause);
}

std::vector<std::string> repository::paths() const {
  std::vector<std::string> all;
  all.reserve(files_.size());
  for (const auto& [path, remote] : files_) all.push_back(path);
  return all;
}

const repository::remote_file& repository::file_at(const std::string& path) const {
  const auto found = files_.find(path);
  if (found == files_.end()) fail("hf:{} has no file {}; choose another repository", name_, quote(path));
  if (!is_checksum(found->second.checksum))
    fail(
        "the hub withholds the checksum of {} in hf:{}; accept the model's terms on its page and set "
        "HF_TOKEN",
        path, name_);
  return found->second;
}

void repository::download(std::span<const std::string> paths, const progress_callback& progress) const {
  std::vector<std::string> absent;
  std::map<std::string, std::uint64_t> bytes_by_blob;
  for (const std::string& path : paths) {
    const remote_file& remote = file_at(path);
    if (has_size(snapshot() / path, remote.size)) continue;
    absent.push_back(path);
    const fs::path blob = cache_.blobs() / remote.checksum;
    if (!has_size(blob, remote.size))
      bytes_by_blob[remote.checksum] = partial_blob::bytes_missing(blob, remote.size);
  }
  std::uint64_t needed = 0;
  for (const auto& [blob, bytes] : bytes_by_blob) needed += bytes;
  create_folder(cache_.blobs());
  require_free_space(cache_.blobs(), needed,
                     "free some space, choose a smaller quant, or set HF_HOME to another disk");

  for (const std::string& path : absent) {
    const remote_file& remote = file_at(path);
    const auto tell = [&, task = "Downloading " + path](std::uint64_t done) {
      if (progress && bytes_by_blob.contains(remote.checksum)) progress(task, done, remote.size);
    };
    // Report progress before locking: another process may hold the lock for as long as it downloads this
    // file.
    tell(0);
    const file_lock lock(cache_.lock_for(remote.checksum));
    if (!has_size(snapshot() / path, remote.size)) {
      if (!has_size(cache_.blobs() / remote.checksum, remote.size)) fetch_blob(path, tell);
      cache_.link(commit_, path, remote.checksum);
    }
    tell(remote.size);
  }
  cache_.set_main(commit_);
}

bool repository::is_downloaded(std::span<const std::string> paths) const {
  return std::ranges::all_of(
      paths, [&](const std::string& path) { return has_size(snapshot() / path, file_at(path).size); });
}

fs::path repository::download_headers(std::span<const std::string> paths) const {
  fs::path folder = cache_.headers(commit_);
  for (const std::string& path : paths) {
    const std::uint64_t size = file_at(path).size;
    std::string start;
    const auto read_at = [&](std::uint64_t offset, std::span<std::byte> out) {
      // A header does not state its length, so each request at least doubles what has been fetched.
      if (const std::uint64_t end = offset + out.size(); end > start.size())
        fetch_start(path,
                    std::min(size, std::max<std::uint64_t>({end, 2 * start.size(), first_header_bytes})),
                    start);
      std::ranges::copy(std::as_bytes(std::span(start)).subspan(offset, out.size()), out.begin());
    };
    const std::string header = header_only_copy({fmt::format("hf:{}/{}", name_, path), size, read_at});
    create_folder((folder / path).parent_path());
    const file_lock lock(cache_.lock_for("headers"));
    staged_file out(folder / path, staged_file::mode::fresh);
    out.append(std::as_bytes(std::span(header)));
    out.commit();
  }
  return folder;
}

std::string repository::url_of(const std::string& path) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_, commit_, encode_url_path(path));
}

void repository::fetch_start(const std::string& path, std::uint64_t size, std::string& start) const {
  /// Stops a server that ignores the range and sends the whole file.
  struct enough : std::exception {};
  for (int fruitless = 0;;) {
    const std::size_t before = start.size();
    std::uint64_t unwanted = 0;
    bool first_piece = true;
    const auto take = [&](std::string_view bytes, bool partial) {
      if (std::exchange(first_piece, false) && !partial) unwanted = before;
      const std::size_t skipped = std::min<std::uint64_t>(unwanted, bytes.size());
      unwanted -= skipped;
      start += bytes.substr(skipped, size - start.size());
      if (start.size() == size) throw enough();
    };
    http_outcome outcome;
    try {
      outcome = http_get({url_of(path), settings_.token, settings_.certificates, before, size}, take);
    } catch (const enough&) {
      return;
    }
    if (outcome.failure.empty()) outcome = {.failure = "the reply ended early", .transient = true};
    fruitless = start.size() > before ? 0 : fruitless + 1;
    if (!outcome.transient || fruitless == max_fruitless_attempts) report(outcome, path);
    wait_to_retry(outcome, fruitless, path);
  }
}

void repository::fetch_blob(const std::string& path, const std::function<void(std::uint64_t)>& tell) const {
  const remote_file& remote = file_at(path);
  const std::string url = url_of(path);
  partial_blob blob(cache_.blobs() / remote.checksum, remote.size);
  bool inherited = blob.size() > 0;
  std::uint64_t furthest = blob.size();
  for (int fruitless = 0;;) {
    http_outcome outcome{.transient = true};
    bool first_piece = true;
    const auto take = [&](std::string_view bytes, bool partial) {
      if (std::exchange(first_piece, false) && !partial) blob.restart();
      if (bytes.size() > remote.size - blob.size())
        fail("the hub sent more of {} in hf:{} than it listed; check HF_ENDPOINT and any proxy", path, name_);
      blob.append(bytes);
      if (blob.size() < remote.size) tell(blob.size());
    };
    if (blob.size() < remote.size)
      outcome = http_get({url, settings_.token, settings_.certificates, blob.size()}, take);

    if (blob.size() == remote.size) {
      if (blob.commit_if_intact()) return;
      // The bad bytes may be from an earlier run, so retry once.
      if (std::exchange(inherited, false)) continue;
      fail("{} of hf:{} does not match its checksum; run the command again, and check any proxy", path,
           name_);
    }
    if (outcome.failure.empty()) outcome = {.failure = "the reply ended early", .transient = true};
    fruitless = blob.size() > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, blob.size());
    if (!outcome.transient || fruitless == max_fruitless_attempts) report(outcome, path);
    wait_to_retry(outcome, fruitless, path);
  }
}

}  // namespace strata::detail

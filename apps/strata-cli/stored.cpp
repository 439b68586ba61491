// list and rm: show and free what has been downloaded and converted.

#include <fmt/ranges.h>

#include <algorithm>

#include "commands.hpp"
#include "output.hpp"
#include "strata/core/sizes.hpp"
#include "strata/hub/inventory.hpp"

namespace strata::app {
namespace {

json json_of_usage(const detail::disk_usage& bytes) {
  return {{"total", bytes.total()},
          {"downloaded", bytes.downloaded},
          {"converted", bytes.converted},
          {"packs", bytes.packs},
          {"profiles", bytes.profiles}};
}

/// Such as "1.2 GiB downloaded, 700 MiB converted".
std::string describe_usage(const detail::disk_usage& bytes, std::uint64_t shared = 0) {
  std::vector<std::string> parts;
  for (const auto& [size, what] : {std::pair{bytes.downloaded, "downloaded"},
                                   {bytes.converted, "converted"},
                                   {bytes.packs, "in packs"},
                                   {bytes.profiles, "in profiles"},
                                   {shared, "of it shared"}})
    if (size > 0) parts.push_back(fmt::format("{} {}", detail::format_bytes(size), what));
  return parts.empty() ? "no data" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

void run_list(const arguments& args) {
  const detail::stored_items stored = detail::list_stored();
  if (args.json) {
    json items = json::array();
    for (const auto& [name, bytes, shared] : stored.items)
      items.push_back({{"name", name}, {"bytes", json_of_usage(bytes)}, {"shared_bytes", shared}});
    return print_json({{"items", std::move(items)}, {"bytes", json_of_usage(stored.bytes)}});
  }
  if (stored.items.empty()) return print("Nothing has been downloaded or converted.\n");
  for (const auto& [name, bytes, shared] : stored.items)
    print(fmt::format("{:>10}  {}  ({})\n", detail::format_bytes(bytes.total()), name,
                      describe_usage(bytes, shared)));
  print(fmt::format("{:>10}  in all\n", detail::format_bytes(stored.bytes.total())));
}

void run_remove(const arguments& args) {
  const detail::removal done = detail::remove_stored(args.model);
  if (args.json)
    return print_json({{"removed", done.names},
                       {"freed_bytes", json_of_usage(done.freed)},
                       {"kept_bytes", done.kept_bytes}});
  print(fmt::format("Removed {}.\nFreed {} ({}).\n", fmt::join(done.names, ", "),
                    detail::format_bytes(done.freed.total()), describe_usage(done.freed)));
  if (done.kept_bytes > 0)
    print(fmt::format("Kept {} that another model uses.\n", detail::format_bytes(done.kept_bytes)));
}

}  // namespace strata::app

#include "strata/text/ordered_json.hpp"

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

namespace strata::detail {
namespace {

using json = nlohmann::ordered_json;

/// A SAX handler that builds an ordered JSON value, and finds duplicate keys with a map.
class value_builder {
 public:
  json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(json::number_integer_t value) { return add(value); }
  bool number_unsigned(json::number_unsigned_t value) { return add(value); }
  bool number_float(json::number_float_t value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(json::binary_t& /*value*/) { return false; }
  static bool parse_error(std::size_t /*byte*/, const std::string& /*token*/,
                          const json::exception& /*why*/) {
    return false;
  }

  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_array() { return close(std::move(open_.back().values)); }
  bool start_object(std::size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    container& object = open_.back();
    object.next = object.places.try_emplace(std::move(name), object.values.size()).first->second;
    return true;
  }

  bool end_object() {
    container& object = open_.back();
    std::vector<const std::string*> keys(object.values.size());
    for (const auto& [name, place] : object.places) keys[place] = &name;
    json::object_t members;  // This is a vector, whose `emplace_back` skips the search for duplicates.
    members.reserve(keys.size());
    for (std::size_t place = 0; place < keys.size(); ++place)
      members.emplace_back(*keys[place], std::move(object.values[place]));
    return close(std::move(members));
  }

 private:
  /// An array or object whose closing bracket has not been read yet.
  struct container {
    json::array_t values;
    std::map<std::string, std::size_t> places;  ///< For an object, each key's index in `values`.
    std::size_t next = 0;  ///< The index for the next value. A duplicate key points it at the earlier value.
  };

  bool open() {
    open_.emplace_back();
    return true;
  }

  bool close(json whole) {
    open_.pop_back();
    return add(std::move(whole));
  }

  bool add(json value) {
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    container& inner = open_.back();
    if (inner.next == inner.values.size()) inner.values.emplace_back();
    inner.values[inner.next++] = std::move(value);
    return true;
  }

  std::deque<container> open_;
  json root_ = json::value_t::discarded;
};

}  // namespace

json parse_ordered_json(std::string_view text) {
  value_builder builder;
  return json::sax_parse(text, &builder) ? builder.take() : json(json::value_t::discarded);
}

}  // namespace strata::detail

#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "../attributed_text.hpp"
#include "limits.hpp"

namespace strata::detail::jinja {

class mapping;
class object;
struct sequence;

enum class kind { undefined, none, boolean, integer, real, string, sequence, mapping, object };

/// Python's kinds of sequence, which print and test differently. Filters such as `map` give generators.
enum class flavour { list, tuple, generator };

/// What an expression gives, with Python's behaviour. Copies are cheap, and only an `object` can change:
/// transformers' sandbox forbids changing a list or a mapping. `as_...` throws a `template_error` for another
/// kind.
class value {
 public:
  /// Undefined.
  value();
  value(std::nullptr_t);
  template <std::same_as<bool> Bool>
  value(Bool truth) : held_(truth) {}
  value(std::int64_t integer);
  value(double real);
  value(attributed_text text);
  value(std::vector<value> items, flavour as = flavour::list);
  value(mapping entries);
  value(std::shared_ptr<object> thing);

  /// An undefined value that errors call `name`, which must outlive it.
  static value missing(std::string_view name);
  static value of_text(std::string_view text, author by = author::program);
  static value of_size(std::size_t size) { return static_cast<std::int64_t>(size); }
  /// Past the range of int64, the value prints exactly and calculates as a real.
  static value of_unsigned(std::uint64_t integer);

  value(const value&);
  value(value&&) noexcept;
  value& operator=(const value&);
  value& operator=(value&&) noexcept;
  ~value();

  kind type() const;
  bool is(kind wanted) const { return type() == wanted; }
  bool is(flavour wanted) const;
  bool is_whole() const { return is(kind::boolean) || is(kind::integer); }
  bool is_number() const { return is_whole() || is(kind::real); }
  bool is_true() const;

  std::int64_t as_integer() const;
  double as_real() const;
  const attributed_text& as_text() const;
  std::string_view as_view() const { return as_text().view(); }
  const std::vector<value>& as_items() const;
  const mapping& as_mapping() const;
  object& as_object() const;
  std::optional<std::uint64_t> huge_integer() const;

  /// How many containers lie inside each other here. It is bounded, and so is every walk over a value.
  int depth() const;

  /// Throws the `template_error` of finding this value where `wanted` ("a string") was needed.
  [[noreturn]] void fail_as(std::string_view wanted) const;

 private:
  /// In the order of `kind`, with undefined as its name, and then the huge integer.
  std::variant<std::string_view, std::nullptr_t, bool, std::int64_t, double,
               std::shared_ptr<const attributed_text>, std::shared_ptr<const sequence>,
               std::shared_ptr<const mapping>, std::shared_ptr<object>, std::uint64_t>
      held_;
};

/// A dict, in order of insertion.
class mapping {
 public:
  using entry = std::pair<value, value>;

  void set(const value& key, value item);
  const value* find(const value& key) const;
  const value* find(std::string_view key) const;

  const std::vector<entry>& entries() const { return entries_; }
  int depth() const { return depth_; }

 private:
  std::size_t position_of(const value& key) const;

  std::vector<entry> entries_;
  std::map<std::string_view, std::size_t> string_keys_;
  int depth_ = 1;
};

/// The arguments of a call. A parameter is found by its position, or else by its name.
struct arguments {
  std::vector<value> positional;
  mapping named;

  const value* find(std::size_t position, std::string_view name) const;
  const value& required(std::size_t position, std::string_view name) const;
  value optional(std::size_t position, std::string_view name, const value& fallback = nullptr) const;
};

/// Anything that is not plain data: a function, a macro, a namespace or `loop`.
class object {
 public:
  virtual ~object() = default;

  virtual value attribute(std::string_view name) const;
  virtual void assign(std::string_view name, const value& item);
  virtual value call(const arguments& given);
  virtual bool is_callable() const { return false; }
  /// That of the values it owns, plus one.
  virtual int depth() const { return 1; }
};

/// What a `for` would visit: a sequence's items, a mapping's keys, a string's characters, or nothing if
/// the value is undefined.
class items_of {
 public:
  explicit items_of(const value& iterable);

  const std::vector<value>& all() const { return sequence_.as_items(); }
  auto begin() const { return all().begin(); }
  auto end() const { return all().end(); }

 private:
  value sequence_;
};

/// Joins text within the limit on its size, and charges the work to the budget.
class text_builder {
 public:
  text_builder& append(std::string_view bytes, author by = author::program);
  text_builder& append(const attributed_text& text, std::size_t first = 0,
                       std::size_t count = std::string::npos);
  text_builder& repeat(const attributed_text& text, std::int64_t times);

  attributed_text take() { return std::move(text_); }

 private:
  void make_room(std::size_t bytes) const;

  attributed_text text_;
};

}  // namespace strata::detail::jinja

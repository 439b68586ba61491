#pragma once

// The dynamically typed values that a Jinja template computes with.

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

/// The Python type of a sequence, which affects how it prints and which tests it passes. Filters such as
/// `map` return generators.
enum class flavour { list, tuple, generator };

/// The value of a Jinja expression, with Python's behaviour. Copies are cheap. Only an `object` is mutable,
/// because transformers' sandbox forbids modifying a list or a mapping. Each `as_...` accessor throws
/// `template_error` if the value is of another kind.
class value {
 public:
  /// Constructs Jinja's undefined value.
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

  /// Returns an undefined value that error messages refer to as `name`. `name` must outlive the value.
  static value missing(std::string_view name);
  static value of_text(std::string_view text, author by = author::program);
  static value of_size(std::size_t size) { return static_cast<std::int64_t>(size); }
  /// An integer above the range of int64 prints exactly, but arithmetic treats it as floating point.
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

  /// The nesting depth of containers in this value. It is limited, which also limits every recursion over a
  /// value.
  int depth() const;

  /// Throws a `template_error` saying that `wanted`, such as "a string", was expected instead of this value.
  [[noreturn]] void fail_as(std::string_view wanted) const;

 private:
  /// The alternatives follow the order of `kind`. Undefined is stored as its name, and the extra last
  /// alternative is an integer too large for int64.
  std::variant<std::string_view, std::nullptr_t, bool, std::int64_t, double,
               std::shared_ptr<const attributed_text>, std::shared_ptr<const sequence>,
               std::shared_ptr<const mapping>, std::shared_ptr<object>, std::uint64_t>
      held_;
};

/// A Python dict. It preserves insertion order.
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
  /// One more than the greatest `value::depth` among the values that this object owns.
  virtual int depth() const { return 1; }
};

/// The items that a `for` loop visits: a sequence's items, a mapping's keys, a string's characters, or
/// nothing if the value is undefined.
class items_of {
 public:
  explicit items_of(const value& iterable);

  const std::vector<value>& all() const { return sequence_.as_items(); }
  auto begin() const { return all().begin(); }
  auto end() const { return all().end(); }

 private:
  value sequence_;
};

/// Concatenates text, enforcing `max_text_bytes` and charging the work to the `budget`.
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

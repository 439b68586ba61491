#include "limits.hpp"

namespace strata::detail::jinja {
namespace {

thread_local budget* current_budget = nullptr;

}  // namespace

void fail_at_line(int line, std::string_view cause) {
  fail("chat template, line {}: {}; check the messages, or use another template", line, cause);
}

budget::budget(std::uint64_t steps) : allowed_(steps), outer_(current_budget) { current_budget = this; }

budget::~budget() { current_budget = outer_; }

void budget::spend(std::uint64_t steps) {
  if (current_budget == nullptr) return;
  if (steps > current_budget->allowed_ - current_budget->spent_) {
    fail<template_error>("rendering takes more than {} steps", current_budget->allowed_);
  }
  current_budget->spent_ += steps;
}

}  // namespace strata::detail::jinja

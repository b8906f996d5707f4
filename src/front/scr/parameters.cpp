#include "front/scr/parameters.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace railyard::scr {
namespace {

constexpr std::string_view setting_prefix = "SCR_";
constexpr std::size_t max_terms = 200'000;

bool is_descriptor(std::string_view key) {
  return key == "CKPT" || key == "STORE" || key == "GROUPS";
}

void assign(Values& values, const Term& term, const std::string& origin) {
  if (!term.value) {
    fail(ErrorKind::invalid,
         "{}: {} has no value; write KEY=VALUE, and quote a value that has spaces", origin,
         term.key);
  }
  if (term.value->empty()) {
    values.erase(term.key);
  } else {
    values.insert_or_assign(term.key, RawValue{*term.value, origin});
  }
}

}  // namespace

void Source::apply(const std::vector<Term>& statement, const std::string& origin) {
  const Term& head = statement.at(0);
  const std::string name = head.value.value_or("");
  if (name.empty()) {
    assign(settings, head, origin);
    kinds.erase(head.key);
  } else if (statement.size() == 1 && !is_descriptor(head.key)) {
    assign(settings, head, origin);
  } else if (head.key.starts_with(setting_prefix)) {
    fail(ErrorKind::invalid,
         "{}: {} follows the value of {}; give one setting a line, and quote a value that has "
         "spaces",
         origin, statement[1].key, head.key);
  } else if (statement.size() == 1 && name.find('=', name.find(' ')) != std::string::npos) {
    fail(ErrorKind::invalid, "{}: the quotes of {} enclose its fields; quote each value by itself",
         origin, head.key);
  } else {
    Descriptor& descriptor = kinds[head.key][name];
    descriptor.name = {name, origin};
    for (const Term& term : std::span(statement).subspan(1)) {
      assign(descriptor.fields, term, origin);
    }
  }
}

Parameters::Parameters(Environment environment, Source application)
    : environment_(std::move(environment)), application_(std::move(application)) {}

std::optional<std::string> Parameters::named_path(File file) const {
  if (file == File::site) return lookup(environment_, "RAILYARD_SCR_CONF");
  const auto named = find("SCR_CONF_FILE");
  return named ? std::optional(expand(*named)) : std::nullopt;
}

std::string Parameters::file_path(File file) const {
  if (auto named = named_path(file)) return *named;
  if (file == File::site) return "/etc/scr.conf";
  const auto prefix = find("SCR_PREFIX");
  return prefix ? expand(*prefix).append("/.scrconf") : ".scrconf";
}

std::string Parameters::read_file(File file) const {
  std::string text;
  try {
    std::size_t number = 1;
    for (const TextLine& line : read_text_lines(file_path(file))) {
      text.append(line.number - number, '\n').append(line.text);
      number = line.number;
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found || named_path(file)) throw;
  }
  return text;
}

void Parameters::read_files() {
  for (const File file : files) add_file(file, read_file(file));
}

void Parameters::add_file(File file, std::string_view text) {
  const std::string path = file_path(file);
  std::size_t number = 0;
  std::size_t terms = 0;
  for (const std::string_view line : split(text, '\n')) {
    const std::string origin = fmt::format("{}:{}", path, ++number);
    const std::vector<Term> statement = parse_statement(line, origin);
    terms += statement.size();
    if (terms > max_terms) {
      fail(ErrorKind::invalid, "{} passes the limit of {} values; shorten it", path, max_terms);
    }
    if (!statement.empty()) (file == File::site ? site_ : user_).apply(statement, origin);
  }
}

Values Parameters::settings() const {
  Values all;
  for (const Source* source : sources())
    all.insert(source->settings.begin(), source->settings.end());
  for (const auto& [key, text] : environment_) {
    if (!key.starts_with(setting_prefix)) continue;
    if (const auto value = find(key)) all.insert_or_assign(key, *value);
  }
  return all;
}

const Descriptors& Parameters::descriptors(std::string_view kind) const {
  for (const Source* source : sources()) {
    if (const auto found = source->kinds.find(kind); found != source->kinds.end()) {
      return found->second;
    }
  }
  static const Descriptors none;
  return none;
}

std::vector<std::string> Parameters::kinds() const {
  std::set<std::string> names;
  for (const Source* source : sources()) {
    for (const auto& kind : source->kinds) names.insert(kind.first);
  }
  return {names.begin(), names.end()};
}

std::string Parameters::expand(const RawValue& value) const {
  auto [text, missing] = expand_variables(value.text, environment_);
  if (missing.empty()) return text;
  fail(ErrorKind::invalid, "{}: {} uses ${}, which is not set; set it, or write \\$ for a dollar",
       value.origin, value.text, missing);
}

std::optional<std::string> Parameters::answer(const std::vector<Term>& question) const {
  const auto expanded = [&](std::string_view text) {
    return expand_variables(text, environment_).text;
  };
  const Term& head = question.at(0);
  const Descriptors& described = descriptors(head.key);
  if (question.size() > 2) {
    fail(ErrorKind::invalid, "SCR_Config: {} has no value; set and ask in separate calls",
         question.back().key);
  }
  if (question.size() == 2) {
    for (const auto& [name, descriptor] : described) {
      if (expanded(name) != expanded(head.value.value_or(""))) continue;
      const auto field = descriptor.fields.find(question[1].key);
      if (field != descriptor.fields.end()) return expanded(field->second.text);
    }
    return std::nullopt;
  }
  if (described.size() > 1) {
    fail(ErrorKind::invalid, "SCR_Config: {0} has several values; ask for a field, as {0}=NAME KEY",
         head.key);
  }
  if (!described.empty()) return expanded(described.begin()->first);
  const auto value = is_descriptor(head.key) ? std::nullopt : find(head.key);
  return value ? std::optional(expanded(value->text)) : std::nullopt;
}

std::optional<RawValue> Parameters::find(std::string_view key) const {
  if (auto text = lookup(environment_, key)) return RawValue{*text, "the environment"};
  for (const Source* source : sources()) {
    if (const auto found = source->settings.find(key); found != source->settings.end()) {
      return found->second;
    }
  }
  return std::nullopt;
}

}  // namespace railyard::scr

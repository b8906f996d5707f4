#include "store/s3/profile.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/list_syntax.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

// The files are parsed here because inih cuts lines at 200 bytes, short of a session token, joins
// indented keys to the line above, and can be told otherwise only for the whole process.
namespace railyard::s3 {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t max_profile_key_bytes = 255;
constexpr std::size_t max_profile_keys = 10'000;

// Turns the inside of `[ profile  "my lab" ]` into "profile my lab".
std::string normal_title(std::string_view title) {
  title = unquote(title);
  const std::size_t gap = title.find_first_of(" \t");
  if (gap == npos) return std::string(title);
  return fmt::format("{} {}", title.substr(0, gap), unquote(title.substr(gap)));
}

// A comment starts with a '#' or ';' that follows white space, outside the value's quotes.
std::string_view without_comment(std::string_view value) {
  const bool quoted = value.starts_with('"') || value.starts_with('\'');
  for (std::size_t at = quoted ? value.find(value.front(), 1) : 1; at < value.size(); ++at) {
    const bool after_gap = value[at - 1] == ' ' || value[at - 1] == '\t';
    if (after_gap && (value[at] == '#' || value[at] == ';')) return value.substr(0, at);
  }
  return value;
}

std::string file_path(const Settings& settings, std::string_view variable, std::string_view usual) {
  const auto given = first_variable(settings, {variable});
  std::string path = given ? given->text : std::string(usual);
  const auto home = lookup(settings.environment(), "HOME");
  if (home && path.starts_with("~/")) path.replace(0, 1, *home);
  return path;
}

std::string config_path(const Settings& settings) {
  return file_path(settings, "AWS_CONFIG_FILE", "~/.aws/config");
}

Settings::Value profile_name(const Settings& settings) {
  Settings::Value own = settings.get("profile");
  if (!own.text.empty()) return own;
  return first_variable(settings, {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"})
      .value_or(Settings::Value{"default", "default"});
}

}  // namespace

ProfileSection::ProfileSection(const std::string& path,
                               std::initializer_list<std::string_view> titles, std::string origin)
    : origin_(std::move(origin)) {
  if (::access(path.c_str(), F_OK) != 0) return;

  bool wanted = false;
  std::string parent;  // The key, such as "s3", below which the lines are nested.
  std::size_t parent_indent = 0;
  for (const TextLine& line : read_text_lines(path)) {
    const std::string_view text = line.text;
    if (text.starts_with(';')) continue;
    const bool is_title = text.starts_with('[');
    const std::size_t mark = text.find_first_of(is_title ? "]" : "=:");
    if (mark == npos && (is_title || wanted)) {
      fail(ErrorKind::invalid, "{}, line {}, is neither '[profile]' nor 'key = value'; correct it",
           path, line.number);
    }
    if (is_title || line.indent <= parent_indent) parent.clear();
    if (is_title) {
      wanted = std::ranges::count(titles, normal_title(text.substr(1, mark - 1))) > 0;
      exists_ = exists_ || wanted;
    } else if (wanted) {
      const std::string key = lowercase(trim(text.substr(0, mark)));
      const std::string_view value = trim(text.substr(mark + 1));
      if (key.size() > max_profile_key_bytes || values_.size() >= max_profile_keys) {
        fail(ErrorKind::invalid,
             "{}, line {}, passes the limit of {} keys of {} bytes in a profile; correct it", path,
             line.number, max_profile_keys, max_profile_key_bytes);
      }
      values_[parent + key] = value;
      // A key with a blank value, such as "s3 =", starts nested keys. A blank aws_session_token
      // above an accidentally indented line does not.
      if (parent.empty() && value.empty() && !key.starts_with("aws_")) {
        parent = key + ".";
        parent_indent = line.indent;
      }
    }
  }
}

std::optional<std::string> ProfileSection::get(std::string_view key) const {
  const std::string written = get_verbatim(key).value_or("");
  const std::string_view value = unquote(without_comment(written));
  if (value.empty()) return std::nullopt;
  return std::string(value);
}

std::optional<std::string> ProfileSection::get_verbatim(std::string_view key) const {
  return lookup(values_, key);
}

Profile Profile::load(const Settings& settings) { return load(settings, profile_name(settings)); }

Profile Profile::load(const Settings& settings, const Settings::Value& name) {
  const auto section_in = [&](const std::string& path) {
    // The AWS CLI wants "[lab]" in one file and "[profile lab]" in the other; people mix them up.
    return ProfileSection(path, {name.text, "profile " + name.text},
                          fmt::format("profile '{}' in {}", name.text, path));
  };
  const std::string credentials =
      file_path(settings, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
  const std::string config = config_path(settings);

  Profile profile{section_in(credentials), section_in(config)};
  const bool found = profile.in_credentials_file.exists() || profile.in_config_file.exists();
  if (!found && name.text != "default") {
    fail(ErrorKind::invalid, "{} names the profile '{}', which is in neither {} nor {}; add it",
         name.origin, name.text, credentials, config);
  }
  return profile;
}

std::optional<Settings::Value> Profile::get(std::string_view key) const {
  for (const ProfileSection* section : {&in_credentials_file, &in_config_file}) {
    if (auto text = section->get(key)) return Settings::Value{*text, section->origin()};
  }
  return std::nullopt;
}

std::optional<Settings::Value> variable_or_key(const Settings& settings, std::string_view variable,
                                               const Profile& profile,
                                               std::initializer_list<std::string_view> keys) {
  if (auto value = variable.empty() ? std::nullopt : first_variable(settings, {variable}))
    return value;
  for (const std::string_view key : keys) {
    if (const auto value = profile.get(key))
      return Settings::Value{value->text, fmt::format("{} of {}", key, value->origin)};
  }
  return std::nullopt;
}

std::optional<Settings::Value> profile_endpoint(const Settings& settings,
                                                std::string_view service) {
  const std::string key = fmt::format("{}.endpoint_url", service);
  const Profile profile = Profile::load(settings);
  if (const auto name = profile.get("services")) {
    const std::string path = config_path(settings);
    const ProfileSection services(path, {"services " + name->text},
                                  fmt::format("services '{}' in {}", name->text, path));
    // Going on would send the data to AWS, which is hardly what was meant.
    if (!services.exists()) {
      fail(ErrorKind::invalid, "{} names the section [services {}], which is not in {}; add it",
           name->origin, name->text, path);
    }
    if (auto url = services.get(key)) return Settings::Value{*url, services.origin()};
  }
  if (auto nested = profile.get(key)) return nested;
  return profile.get("endpoint_url");
}

std::optional<Settings::Value> first_variable(const Settings& settings,
                                              std::initializer_list<std::string_view> variables) {
  for (const std::string_view variable : variables) {
    const std::string written = lookup(settings.environment(), variable).value_or("");
    const std::string_view text = unquote(written);
    if (!text.empty()) return Settings::Value{std::string(text), std::string(variable)};
  }
  return std::nullopt;
}

}  // namespace railyard::s3

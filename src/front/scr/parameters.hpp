#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/scr/statement.hpp"

namespace railyard::scr {

/// A value as it was written, with its variables not yet expanded.
struct RawValue {
  std::string text;
  std::string origin;
};

using Values = std::map<std::string, RawValue, std::less<>>;

/// "CKPT=0 TYPE=XOR" is of the kind CKPT, and has the name 0 and one field.
struct Descriptor {
  RawValue name;
  Values fields;
};

using Descriptors = std::map<std::string, Descriptor, std::less<>>;

/// What a file, or the calls to SCR_Config, have set. A later statement overrides an earlier one.
struct Source {
  void apply(const std::vector<Term>& statement, const std::string& origin);

  Values settings;
  std::map<std::string, Descriptors, std::less<>> kinds;
};

/// SCR's parameters. The environment overrides the file, which overrides the application.
class Parameters {
 public:
  Parameters(Environment environment, Source application);

  /// $SCR_CONF_FILE, or <prefix>/.scrconf.
  [[nodiscard]] std::string file_path() const;
  /// The text of file_path(), without comments. Empty if the default .scrconf does not exist.
  [[nodiscard]] std::string read_file() const;
  void add_file(std::string_view text);

  [[nodiscard]] const Environment& environment() const { return environment_; }
  /// All settings, with those of the environment that start with SCR_.
  [[nodiscard]] Values settings() const;
  /// As in SCR, if the file has any descriptor of this kind, the application's are all ignored.
  [[nodiscard]] const Descriptors& descriptors(std::string_view kind) const;
  [[nodiscard]] std::vector<std::string> kinds() const;

  /// Throws if the value uses a variable that is not set.
  [[nodiscard]] std::string expand(const RawValue& value) const;
  /// Answers "KEY" or "CKPT=0 TYPE".
  [[nodiscard]] std::optional<std::string> answer(const std::vector<Term>& question) const;

 private:
  [[nodiscard]] std::optional<RawValue> find(std::string_view key) const;

  Environment environment_;
  Source file_;
  Source application_;
};

}  // namespace railyard::scr

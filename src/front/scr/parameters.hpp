#pragma once

#include <array>
#include <cstdint>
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

/// SCR's parameters. The environment overrides the user's file, that the application, and that the
/// site's file.
class Parameters {
 public:
  Parameters(Environment environment, Source application);

  /// $RAILYARD_SCR_CONF or /etc/scr.conf, and $SCR_CONF_FILE or <prefix>/.scrconf.
  enum class File : std::uint8_t { site, user };
  /// In the order to add them in, as the site's may say where the user's is.
  static constexpr std::array files{File::site, File::user};

  [[nodiscard]] std::string file_path(File file) const;
  /// The text of file_path(), without comments. Empty if that is the default, and does not exist.
  [[nodiscard]] std::string read_file(File file) const;
  void add_file(File file, std::string_view text);
  /// Reads and adds both, for a process that is alone.
  void read_files();

  [[nodiscard]] const Environment& environment() const { return environment_; }
  /// All settings, with those of the environment that start with SCR_.
  [[nodiscard]] Values settings() const;
  /// As in SCR, they all come from the first source that has any of this kind.
  [[nodiscard]] const Descriptors& descriptors(std::string_view kind) const;
  [[nodiscard]] std::vector<std::string> kinds() const;

  /// Throws if the value uses a variable that is not set.
  [[nodiscard]] std::string expand(const RawValue& value) const;
  /// Answers "KEY" or "CKPT=0 TYPE".
  [[nodiscard]] std::optional<std::string> answer(const std::vector<Term>& question) const;

 private:
  [[nodiscard]] std::optional<RawValue> find(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> named_path(File file) const;
  [[nodiscard]] std::array<const Source*, 3> sources() const {
    return {&user_, &application_, &site_};
  }

  Environment environment_;
  Source user_;
  Source application_;
  Source site_;
};

}  // namespace railyard::scr

#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "railyard/settings.hpp"

namespace railyard {

/// A temporary folder that serves as a user's home.
class HomeFolder {
 public:
  HomeFolder() { EXPECT_NE(::mkdtemp(path_.data()), nullptr); }
  HomeFolder(const HomeFolder&) = delete;
  HomeFolder& operator=(const HomeFolder&) = delete;
  ~HomeFolder() { std::filesystem::remove_all(path_); }

  [[nodiscard]] std::string path(const std::string& name) const { return path_ + "/" + name; }

  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view content) {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    std::ofstream(path(name), std::ios::binary) << content;
    return path(name);
  }

  /// Settings with these environment variables, plus HOME and PATH. EC2's metadata is disabled.
  [[nodiscard]] Settings settings(Environment environment = {}) const {
    environment.insert(
        {{"HOME", path_}, {"PATH", "/usr/bin:/bin"}, {"AWS_EC2_METADATA_DISABLED", "true"}});
    return Settings(environment);
  }

 private:
  std::string path_ = testing::TempDir() + "railyard-home-XXXXXX";
};

}  // namespace railyard

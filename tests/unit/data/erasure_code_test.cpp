#include "data/erasure_code.hpp"

#include <gmock/gmock.h>

#include "base/units.hpp"
#include "support/content.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

// Appends the parity fragments, which are as long as the first data fragment.
std::vector<std::string> with_parity(const ErasureCode& code, std::vector<std::string> fragments) {
  fragments.resize(code.fragments(), std::string(fragments.front().size(), 'x'));
  const auto parity = fragments.begin() + code.data_fragments;
  std::vector<Coefficients> rows;
  for (std::uint32_t number = code.data_fragments; number < code.fragments(); ++number)
    rows.push_back(code.coefficients(number));
  CodingMatrix(rows).apply(std::vector<std::string_view>(fragments.begin(), parity),
                           std::vector<std::span<char>>(parity, fragments.end()));
  return fragments;
}

TEST(ErasureCode, HasTheCoefficientsOfTheStoredFormat) {
  EXPECT_EQ((ErasureCode{3, 1}.coefficients(3)), (Coefficients{1, 1, 1}));
  EXPECT_EQ((ErasureCode{2, 2}.coefficients(2)), (Coefficients{0x8e, 0xf4}));
  EXPECT_EQ((ErasureCode{2, 2}.coefficients(3)), (Coefficients{0xf4, 0x8e}));
}

TEST(ErasureCode, AnyDataFragmentsGiveAllOthers) {
  const ErasureCode code{3, 2};
  const std::size_t size = 40 * kib + 1;
  const auto fragments = with_parity(code, {noise(size, 1), noise(77, 2), ""});
  std::vector<std::string> padded = fragments;
  for (std::string& fragment : padded) fragment.resize(size);

  for (std::uint32_t choice = 0; choice < 32; ++choice) {
    Survivors survivors(code);
    for (std::uint32_t number = code.fragments(); number-- > 0;) {
      if ((choice >> number & 1) != 0) survivors.add(number, fragments[number]);
    }
    std::vector<std::string> rebuilt(code.fragments(), std::string(size, 'x'));
    const auto rebuild = [&] {
      survivors.rebuild({0, 1, 2, 3, 4}, {rebuilt.begin(), rebuilt.end()});
    };
    if (survivors.are_enough()) {
      rebuild();
      EXPECT_TRUE(rebuilt == padded) << choice;
    } else {
      EXPECT_THAT(refusal(rebuild, ErrorKind::damaged), testing::HasSubstr("too few cells"));
    }
  }
}

}  // namespace
}  // namespace railyard

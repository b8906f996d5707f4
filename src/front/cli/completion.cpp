#include <fmt/core.h>

#include "help.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {
namespace {

// As in the parser, flags may stand before and between the words of a command's name.
constexpr std::string_view completer = R"bash(
  local name='' word skip='' each choices=''
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ $word == = ]]; then
      skip=1
    elif [[ $skip ]]; then
      skip=''
    elif [[ $word == -- ]]; then
      return
    elif [[ $word == -* ]]; then
      [[ " $common ${flags[*]} " == *" $word= "* ]] && skip=1
    elif [[ ! $name ]]; then
      [[ $word == help ]] || name=$word
    elif [[ ! ${flags[$name]+known} ]]; then
      name+=" $word"
    fi
  done

  word=${COMP_WORDS[COMP_CWORD]}
  if [[ $skip ]]; then
    return
  elif [[ $word == -* ]]; then
    choices="${flags[${name:-none}]-} $common"
  else
    for each in "${!flags[@]}"; do
      [[ $each == "${name:+$name }"* ]] || continue
      each=${each#"${name:+$name }"}
      choices+=" ${each%% *}"
    done
  fi
  mapfile -t COMPREPLY < <(compgen -W "${choices//=/}" -- "$word" | sort -u)
}
complete -o default -F _railyard railyard
)bash";

// Lists the flags for the script. A flag that takes a value ends in "=".
std::string words_of(const auto& flags) {
  std::string words;
  for (const auto& flag : flags) {
    words += fmt::format(" --{}{}", flag.name, flag.placeholder.empty() ? "" : "=");
  }
  return words;
}

}  // namespace

std::string bash_completion(std::span<const Command> commands) {
  std::string script = fmt::format(
      "# Completion for bash, which railyard generates from its own tables.\n"
      "_railyard() {{\n  local common='{}{}'\n  local -A flags=(\n",
      words_of(general_flags), words_of(Settings::all()));
  for (const Command& command : commands) {
    script += fmt::format("    ['{}']='{}'\n", command.name, words_of(command.flags));
  }
  return script.append("  )").append(completer);
}

}  // namespace railyard::cli

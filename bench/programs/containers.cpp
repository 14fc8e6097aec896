// Only compiled: templates keep the compiler's allocator busy.
#include <map>
#include <regex>
#include <string>

std::map<std::string, int> count_words(const std::string &text) {
  const std::regex word("\\w+");
  std::map<std::string, int> counts;
  for (std::sregex_iterator at(text.begin(), text.end(), word), end; at != end; ++at)
    ++counts[at->str()];
  return counts;
}

// A child for the tests: writes its arguments, PATH, its folder's name and one line of input.

#include <cstdlib>
#include <filesystem>
#include <iostream>

int main(int count, char** words) {
  for (int i = 1; i < count; ++i) std::cout << words[i] << '|';
  std::string line;
  std::getline(std::cin, line);
  std::cout << std::getenv("PATH") << '|' << std::filesystem::current_path().filename().string() << '|'
            << line << '\n';
}

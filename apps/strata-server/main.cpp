#include "server.hpp"

int main(int count, char** words) {
  strata::detail::serve::server_hooks none;
  return strata::app::run_server(std::vector<std::string>(words + 1, words + count), none);
}

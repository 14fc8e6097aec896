// Usage: launcher FILE PROGRAM [ARGUMENT...]
// Runs a program, and writes its peak resident bytes to FILE.
//
// A process's peak starts at the size of the one that it was forked from, and exec keeps that. So a
// program is forked from this, which is tiny. It is static, so that a preload passes it by.
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/require.h"

static pid_t start(char **command, const sigset_t *mask) {
  pid_t launcher = getpid(), child = fork();
  REQUIRE(child >= 0);
  if (child) return child;
  // SIGKILL cannot be passed on.
  REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == launcher);
  REQUIRE(sigprocmask(SIG_SETMASK, mask, NULL) == 0);
  execvp(command[0], command);
  perror(command[0]);
  _exit(127);
}

int main(int count, char **arguments) {
  REQUIRE(count > 2);
  sigset_t awaited, before;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGTERM);
  sigaddset(&awaited, SIGCHLD);
  REQUIRE(sigprocmask(SIG_BLOCK, &awaited, &before) == 0);
  pid_t child = start(arguments + 2, &before), ended;

  int status;
  struct rusage usage;
  while (!(ended = wait4(child, &status, WNOHANG, &usage))) {
    if (sigwaitinfo(&awaited, NULL) == SIGTERM) kill(child, SIGTERM);
  }
  REQUIRE(ended == child);

  FILE *file = fopen(arguments[1], "w");
  REQUIRE(file && fprintf(file, "%ld\n", usage.ru_maxrss * 1024) > 0 && fclose(file) == 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

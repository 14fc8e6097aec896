#include "preload.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { SCENE_ENDED = 80 };

size_t hidden(size_t value) { return value; }

const char *file_of(const char *symbol) {
  Dl_info info;
  CHECK(dladdr(find_symbol(RTLD_DEFAULT, symbol), &info));
  return basename(info.dli_fname);
}

// The loader only warns of a preload that it cannot load.
__attribute__((constructor(102))) static void check_whose_malloc(void) {
  const char *file = getenv("POOL_TEST_MALLOC");
  if (file && !strcmp(file_of("malloc"), file)) return;
  fprintf(stderr, "malloc is from %s, which POOL_TEST_MALLOC does not name\n", file_of("malloc"));
  _exit(EXIT_FAILURE);
}

size_t live_bytes(void) {
  struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

void churn(unsigned seed) {
  char *blocks[24];
  size_t sizes[COUNT(blocks)];
  for (size_t i = 0; i < COUNT(blocks); i++) {
    sizes[i] = 1 + rand_r(&seed) % ((size_t)16 << i % 17);
    blocks[i] = memset(BLOCK(malloc(sizes[i])), i, sizes[i] < KIB ? sizes[i] : KIB);
  }
  for (size_t i = 0; i < COUNT(blocks); i++) {
    if (i % 3 == 0) blocks[i] = BLOCK(realloc(blocks[i], 2 * sizes[i]));
    CHECK(is_filled(blocks[i], sizes[i] < KIB ? sizes[i] : KIB, i));
    free(blocks[i]);
  }
}

void run_on_stack_of(size_t size, void *(*body)(void *), void *argument) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK_EQ(pthread_attr_setstacksize(&attributes, size), 0);
  CHECK_EQ(pthread_create(&thread, &attributes, body, argument), 0);
  CHECK_EQ(pthread_join(thread, NULL), 0);
}

size_t wanted(void) { return strtoull(getenv("WANTED"), NULL, 0); }

void offer_scene(const char *name, void (*body)(void)) {
  const char *chosen = getenv("POOL_TEST_SCENE");
  if (!chosen || strcmp(chosen, name)) return;
  setvbuf(stdout, NULL, _IONBF, 0);
  body();
  exit(SCENE_ENDED);
}

const char *play_scene(int signal, const char *scene, ...) {
  char *settings[8];
  va_list list;
  va_start(list, scene);
  for (size_t i = 0; (settings[i] = va_arg(list, char *)); i++) CHECK_LT(i + 1, COUNT(settings));
  va_end(list);
  take_stderr();
  if (*settings) note("%s", *settings);
  // The scene must not outlive the test's watchdog.
  unsigned seconds_left = alarm(0);
  alarm(seconds_left);
  pid_t child = fork();
  if (child == 0) {
    alarm(seconds_left);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("POOL_TEST_SCENE", scene, true);
    for (char **setting = settings; *setting; setting++) putenv(*setting);
    execl("/proc/self/exe", "scene", NULL);
    FAIL("cannot start the scene: %s", strerror(errno));
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  const char *said = take_stderr();
  if (signal ? WIFSIGNALED(status) && WTERMSIG(status) == signal
             : WIFEXITED(status) && WEXITSTATUS(status) == SCENE_ENDED) {
    return said;
  }
  FAIL("the scene ended with %s, and said\n%s",
       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : text("status %d", WEXITSTATUS(status)),
       said);
}

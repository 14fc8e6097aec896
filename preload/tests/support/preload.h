// What the drop-in malloc's tests add to the C harness.
#ifndef PRELOAD_H
#define PRELOAD_H

#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

#include "fixtures.h"

// Hides a value from the compiler, which would warn of the mistakes that tests make on purpose.
size_t hidden(size_t value);
#define HIDDEN(pointer) ((char *)hidden((size_t)(pointer)))

#define CHECK_REFUSED(call, error) \
  do {                             \
    errno = 0;                     \
    CHECK_EQ(call, NULL);          \
    CHECK_EQ(errno, error);        \
  } while (0)

// The file whose definition of `symbol` the program's calls reach.
const char *file_of(const char *symbol);
size_t live_bytes(void);
// Allocates, checks and frees blocks of every kind.
void churn(unsigned seed);
// What the manual says is enough for any call.
#define SMALL_STACK (16 * KIB < (size_t)PTHREAD_STACK_MIN ? (size_t)PTHREAD_STACK_MIN : 16 * KIB)
void run_on_stack_of(size_t size, void *(*body)(void *), void *argument);

// A function that runs in a new process, since settings are read as a process starts.
#define SCENE(name)                                                  \
  static void name##_body(void);                                     \
  static const char name[] = __FILE__ #name;                         \
  __attribute__((constructor(101))) static void offer_##name(void) { \
    offer_scene(name, name##_body);                                  \
  }                                                                  \
  static void name##_body(void)

// Runs a scene with these "NAME=value" added to the environment, and yields its stderr.
#define play(scene, ...) play_scene(0, scene, ##__VA_ARGS__, NULL)
// The same for a scene that must die of a signal.
#define play_until(signal, scene, ...) play_scene(signal, scene, ##__VA_ARGS__, NULL)
// A number that the test has given its scene as "WANTED=...".
size_t wanted(void);

void offer_scene(const char *name, void (*body)(void));
__attribute__((sentinel)) const char *play_scene(int signal, const char *scene, ...);

#endif

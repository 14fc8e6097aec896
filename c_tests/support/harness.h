// Tests that register themselves and run in a process each, so none has to clean up, and a crash
// or a hang fails only one. A check that fails ends its test at once, from any thread.
//
// Compile every file here and in the folder above with -std=gnu11 -D_GNU_SOURCE -g -pthread.
// Arguments select the tests whose "file.name" contains any of them.
#ifndef HARNESS_H
#define HARNESS_H

#include <pool.h>
#include <stdlib.h>
#include <string.h>

#define TEST(name)                                                 \
  static void name(void);                                          \
  __attribute__((constructor)) static void register_##name(void) { \
    harness_register(__FILE__, #name, name);                       \
  }                                                                \
  static void name(void)

#define FAIL(...) harness_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

// For integers and pointers.
#define CHECK_EQ(left, right) CHECK_RELATION(left, ==, right)
#define CHECK_NE(left, right) CHECK_RELATION(left, !=, right)
#define CHECK_LT(left, right) CHECK_RELATION(left, <, right)
#define CHECK_LE(left, right) CHECK_RELATION(left, <=, right)
#define CHECK_GT(left, right) CHECK_RELATION(left, >, right)
#define CHECK_GE(left, right) CHECK_RELATION(left, >=, right)
#define CHECK_RELATION(left, relation, right)                                                   \
  do {                                                                                          \
    uintptr_t left_ = (uintptr_t)(left), right_ = (uintptr_t)(right);                           \
    if (!(left_ relation right_))                                                               \
      FAIL("%s is %zu (%#zx), but should be %s %s, %zu (%#zx)", #left, left_, left_, #relation, \
           #right, right_, right_);                                                             \
  } while (0)

#define CHECK_TEXT(text, wanted) CHECK_STRINGS(text, wanted, !strcmp(text_, other_), "be")
#define CHECK_CONTAINS(text, part) CHECK_STRINGS(text, part, strstr(text_, other_), "contain")
#define CHECK_LACKS(text, part) CHECK_STRINGS(text, part, !strstr(text_, other_), "lack")
#define CHECK_STRINGS(text, other, holds, verb)                                     \
  do {                                                                              \
    const char *text_ = (text), *other_ = (other);                                  \
    if (!text_) FAIL("%s is NULL", #text);                                          \
    if (!(holds)) FAIL("%s is\n%s\nbut should " verb "\n%s", #text, text_, other_); \
  } while (0)

// A call that returns a code succeeds.
#define CHECK_OK(call) ((call) == POOL_SUCCESS ? (void)0 : FAIL("%s failed", #call))
// A call that returns a block succeeds. Yields the block.
#define BLOCK(call) harness_check_block(__FILE__, __LINE__, #call, (call))
// A call returns `code`, and the thread's record has that code and names that function.
#define CHECK_FAILS(call, code) harness_check_failure(__FILE__, __LINE__, #call, (call), (code))
// The same for a call that returns a block, which must be NULL.
#define CHECK_NO_BLOCK(call, code) \
  harness_check_failure(__FILE__, __LINE__, #call, (call) ? POOL_SUCCESS : (code), (code))

_Noreturn void skip(const char *reason);

// Says which case a loop has reached. It is printed if the test fails.
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

// Runs `body` in a fork, under the same watchdog and checks, and fails if it does.
void in_child(void (*body)(void *), void *argument);

void harness_register(const char *file, const char *name, void (*body)(void));
__attribute__((format(printf, 3, 4))) _Noreturn void harness_fail(const char *file, int line,
                                                                  const char *format, ...);
void *harness_check_block(const char *file, int line, const char *call, void *block);
void harness_check_failure(const char *file, int line, const char *call, pool_result_t result,
                           pool_result_t wanted);

#endif

// Each of the twelve forms of operator delete, with a form of operator new that it matches.
#include <new>

struct Form {
  const char *name;
  bool throws, is_aligned;
  void *(*create)(std::size_t size, std::size_t alignment);
  void (*destroy)(void *block, std::size_t size, std::size_t alignment);
};

#define FORM(throws, is_aligned, creation, destruction)                                          \
  {#creation ", " #destruction, throws, is_aligned,                                              \
   [](std::size_t size, [[maybe_unused]] std::size_t alignment) { return operator creation; },   \
   [](void *block, [[maybe_unused]] std::size_t size, [[maybe_unused]] std::size_t alignment) {  \
     operator destruction;                                                                       \
   }}
#define ALIGNED std::align_val_t(alignment)

static const Form FORMS[] = {
    FORM(true, false, new(size), delete(block)),
    FORM(true, false, new(size), delete(block, size)),
    FORM(true, false, new[](size), delete[](block)),
    FORM(true, false, new[](size), delete[](block, size)),
    FORM(false, false, new(size, std::nothrow), delete(block, std::nothrow)),
    FORM(false, false, new[](size, std::nothrow), delete[](block, std::nothrow)),
    FORM(true, true, new(size, ALIGNED), delete(block, ALIGNED)),
    FORM(true, true, new(size, ALIGNED), delete(block, size, ALIGNED)),
    FORM(true, true, new[](size, ALIGNED), delete[](block, ALIGNED)),
    FORM(true, true, new[](size, ALIGNED), delete[](block, size, ALIGNED)),
    FORM(false, true, new(size, ALIGNED, std::nothrow), delete(block, ALIGNED, std::nothrow)),
    FORM(false, true, new[](size, ALIGNED, std::nothrow), delete[](block, ALIGNED, std::nothrow)),
};

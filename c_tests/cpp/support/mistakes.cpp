// Must not compile. cpp.mk looks for each "Says:" in what the compiler says.
#include <pool.hpp>

struct memory {
  void *alloc(size_t, size_t);
  void free(void *, size_t);
};

struct misdeclared : memory {
  void purge(void *);
};

struct with_ignored_result : memory {
  int commit(void *, size_t);
};

struct without_free {
  void *alloc(size_t, size_t);
};

void mistakes(libpool::pipeline &pipeline) {
  // Says: a provider's member has the wrong parameters
  libpool::provider::custom(misdeclared());
  // Says: this callback must return void
  libpool::provider::custom(with_ignored_result());
  // Says: a provider needs alloc(size, alignment) and free(ptr, size)
  libpool::provider::custom(without_free());
  // Says: a stage is called as
  pipeline.execute([](int) {});
  // Says: deleted
  pipeline.acquire().part("data");
}

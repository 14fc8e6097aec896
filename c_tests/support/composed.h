// Short ways to make providers out of others.
#ifndef COMPOSED_H
#define COMPOSED_H

#include "fixtures.h"

#define new_chain(...) \
  create_chain((provider_t *[]){__VA_ARGS__}, COUNT(((provider_t *[]){__VA_ARGS__})))
// Takes fields of the options, as in new_faulty(NULL, .fail_at = 2).
#define new_faulty(inner, ...)                                                                 \
  create_faulty(inner, (provider_faulty_options_t){.struct_size = sizeof(provider_faulty_options_t), \
                                                   __VA_ARGS__})

static inline provider_t *create_chain(provider_t **links, size_t count) {
  provider_t *provider;
  CHECK_OK(provider_create_fallback(links, count, NULL, &provider));
  return provider;
}

static inline provider_t *create_faulty(provider_t *inner, provider_faulty_options_t options) {
  provider_t *provider;
  CHECK_OK(provider_create_faulty(inner, &options, &provider));
  return provider;
}

static inline provider_t *new_lender(pool_t *parent) {
  provider_t *provider;
  CHECK_OK(provider_create_from_pool(parent, NULL, &provider));
  return provider;
}

#endif

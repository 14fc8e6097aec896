/* Seeded random numbers, cheap enough to disappear beside an allocation. */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint64_t state;
} random_t;

/* A counter, mixed by one wide multiplication. Each half of the result serves as a draw. */
static inline uint64_t random_next(random_t *random) {
  random->state += 0x9e3779b97f4a7c15u;
  __uint128_t product = (__uint128_t)random->state * (random->state ^ 0xd1b54a32d192ed03u);
  return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* Spreads a draw evenly over min to max inclusive, without a division. */
static inline uint32_t uniform(uint32_t draw, uint32_t min, uint32_t max) {
  return min + (uint32_t)((uint64_t)draw * (max - min + 1) >> 32);
}

/* Makes every doubling from min to max equally likely. Too slow for a timed loop. */
static inline uint32_t log_uniform(uint32_t draw, uint32_t min, uint32_t max) {
  return (uint32_t)(min * pow((double)max / min, draw / 0x1p32));
}

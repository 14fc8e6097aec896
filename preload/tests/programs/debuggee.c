// For gcc to compile and gdb to debug: two threads each build a tree.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct node_t {
  int key;
  struct node_t *sides[2];
} node_t;

int height(const node_t *tree) {
  if (!tree) return 0;
  int left = height(tree->sides[0]), right = height(tree->sides[1]);
  return 1 + (left > right ? left : right);
}

static void *build(void *tree) {
  for (int i = 1; i < 20000; i++) {
    int key = i * 7919 % 20011;
    node_t **place = tree;
    while (*place) place = &(*place)->sides[key > (*place)->key];
    *place = calloc(1, sizeof **place);
    (*place)->key = key;
  }
  return NULL;
}

void report(const node_t *tree) { printf("height %d\n", height(tree)); }

int main(void) {
  node_t *mine = NULL, *others = NULL;
  pthread_t other;
  pthread_create(&other, NULL, build, &others);
  build(&mine);
  pthread_join(other, NULL);
  report(others);
  return height(mine) != height(others);
}

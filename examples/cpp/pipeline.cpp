// Three files of weights take turns in two slots: first in a loop, then through a lambda.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <pool.hpp>

// Stands in for a model on disk.
static std::string file_with(float weight) {
  int fd = memfd_create("weights", 0);
  if (write(fd, &weight, sizeof weight) < 0) std::abort();
  return "/proc/self/fd/" + std::to_string(fd);
}

int main() {
  auto pipeline = libpool::pipeline::from_paths({file_with(2), file_with(3), file_with(7)});

  float sum = 0;
  for (size_t i = 0; i < pipeline.stage_count(); i++) {
    libpool::held_stage stage = pipeline.acquire();
    sum += stage.part<float>("data")[0];
  }

  float input = 1;
  auto outputs = pipeline.execute(
      [](libpool::stage_ref stage, libpool::step &step) {
        float activation = step.input<float>(0)[0];
        step.add_output<float>(1)[0] = activation * stage.part<float>("data")[0];
      },
      {{&input, sizeof input}});
  float product = libpool::as_span<float>(outputs[0])[0];

  std::printf("sum %g, product %g\n", sum, product);
  return sum == 12 && product == 42 ? 0 : 1;
}

#include "support/fixtures.hpp"

using libpool::pipeline;
using libpool::stage_ref;

// Three stages, whose part "data" is "one", "two" and "three".
static std::string three_files() {
  return file_with("one") + ";" + file_with("two") + ";" + file_with("three");
}

static std::string data_of(stage_ref stage) {
  auto data = stage.part<char>("data");
  return {data.begin(), data.end()};
}

// Asks the library, whatever the owners think.
static bool is_held(const pipeline &stages, size_t index) {
  std::error_code code;
  stages.stage(index).part("data", code);
  return !code;
}

// Two layers and a resident tensor, of two floats each, counting from 1.
struct model_file {
  std::string path = "/tmp/libpool-cpp-XXXXXX.safetensors";

  model_file() {
    std::string header = R"({"a.0.w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                         R"("a.1.w":{"dtype":"F32","shape":[2],"data_offsets":[8,16]},)"
                         R"("head":{"dtype":"F32","shape":[2],"data_offsets":[16,24]}})";
    uint64_t length = header.size();
    float values[] = {1, 2, 3, 4, 5, 6};
    int fd = mkstemps(path.data(), strlen(".safetensors"));
    CHECK_EQ(write(fd, &length, sizeof length), sizeof length);
    CHECK_EQ(write(fd, header.data(), length), length);
    CHECK_EQ(write(fd, values, sizeof values), sizeof values);
    close(fd);
  }
  ~model_file() { unlink(path.c_str()); }
};

TEST(stages_come_in_turn_and_are_released_by_their_owners) {
  pipeline stages(three_files());
  CHECK_EQ(stages.stage_count(), 3);
  std::string seen;
  for (int i = 0; i < 7; i++) {
    auto held = stages.acquire();
    CHECK_EQ(held.info().index, i % 3);
    seen += data_of(held);
  }
  CHECK_TEXT(seen.c_str(), "onetwothreeonetwothreeone");
  CHECK_EQ(stages.stats().acquires, 7);
  CHECK_EQ(stages.stage(0).stats().acquires, 3);
}

TEST(tensors_are_typed_and_described) {
  model_file model;
  pipeline layers(model.path);
  CHECK(layers.resident().part<float>("head")[1] == 6);
  auto layer = layers.acquire();
  auto weights = layer.part<float>("w");
  CHECK(weights.size() == 2 && weights[0] == 1 && weights[1] == 2);
  CHECK_EQ(layer.part("w").size(), 8);
  CHECK_TEXT(layer.part_info(0).name, "a.0.w");
  CHECK_TEXT(layer.find_part_info("w").dtype, "F32");
  auto failure = FAILURE(CHECK(layer.part("missing", sink).empty()));
  CHECK_CONTAINS(failure.what(), "missing");
}

TEST(a_pipelines_options_reach_the_library) {
  model_file model;
  auto slots = libpool::provider::os(), resident = libpool::provider::os();
  auto outputs = libpool::provider::faulty(nullptr), placed = libpool::provider::shared_memory();
  libpool::pipeline_options options;
  options.provider = slots;
  options.slots = 1;
  options.flags = PIPELINE_FLAG_LAZY;
  options.resident_provider = resident;
  options.output_provider = outputs;
  pipeline layers(model.path, options);
  CHECK_EQ(layers.info().slot_count, 1);
  CHECK_EQ(layers.stage(0).stats().loads, 0);
  CHECK_EQ(layers.buffer_info(0).provider, slots.get());
  CHECK_EQ(layers.buffer_info(1).provider, resident.get());
  layers.execute([](stage_ref, libpool::step &step) {
    CHECK(ALLOCATION_FAILURE(CHECK(step.add_output(1, sink).empty())).provider());
  });

  options.placements = {{"w", placed.get()}};
  layers = pipeline(model.path, options);
  CHECK_EQ(layers.buffer_info(layers.stage(0).part_info(0).buffer).provider, placed.get());

  auto refusal = [&](auto spoil) {
    libpool::pipeline_options spoiled;
    spoil(spoiled);
    return FAILURE(pipeline(model.path, spoiled, sink)).code();
  };
  CHECK(refusal([](auto &bad) { bad.budget = 1; }) == errc::limit_exceeded);
  CHECK(refusal([](auto &bad) { bad.alignment = 3; }) == errc::invalid_alignment);
  CHECK(refusal([](auto &bad) { bad.layer_prefix = "absent"; }));
  CHECK(refusal([](auto &bad) { bad.loader_threads = 1000; }));
}

TEST(paths_may_be_a_range_and_a_missing_one_has_its_errno) {
  std::vector<std::string> paths = {file_with("one"), file_with("two")};
  CHECK_EQ(pipeline::from_paths(paths).stage_count(), 2);
  auto failure = FAILURE(CHECK(!pipeline::from_paths({paths[0], "/no/such;file"}, {}, sink)));
  CHECK(failure.code() == errc::io);
  CHECK(failure.native_code() == std::errc::no_such_file_or_directory);
  CHECK_CONTAINS(failure.what(), "/no/such;file");
}

TEST(a_held_stage_follows_moves_and_is_released_on_any_thread) {
  pipeline first(three_files());
  auto held = first.acquire();
  pipeline stages = std::move(first);
  CHECK(!first && FAILURE(first.acquire(sink)).code() == errc::invalid_argument);

  held = stages.acquire();
  CHECK(!is_held(stages, 0) && is_held(stages, 1));
  std::thread([moved = std::move(held)]() mutable { moved.release(); }).join();
  CHECK(!held && !is_held(stages, 1));
  exception_clear();
  held.release();
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
}

TEST(a_stage_from_before_a_rewind_does_not_release_its_successor) {
  pipeline stages(three_files());
  auto stale = stages.acquire();
  stages.rewind();
  auto fresh = stages.acquire();
  CHECK(!stale && FAILURE(stale.part("data", sink)).code() == errc::invalid_argument);
  stale.release();
  CHECK(is_held(stages, 0) && data_of(fresh) == "one");
}

TEST(a_stage_that_outlives_its_pipeline_is_empty) {
  libpool::held_stage first, second;
  {
    pipeline stages(three_files());
    first = stages.acquire();
    second = stages.acquire();
  }
  // This one may well have the same address.
  pipeline next(three_files());
  auto held = next.acquire();
  CHECK(!first && FAILURE(first.info(sink)).code() == errc::invalid_argument);
  first.release();
  second = {};
  CHECK(is_held(next, 0));
}

TEST(a_release_may_race_with_a_rewind_or_a_close) {
  std::string paths = three_files();
  for (int round = 0; round < 100; round++) {
    pipeline stages(paths);
    std::thread releaser([held = stages.acquire()]() mutable {
      std::error_code code;
      held.release(code);
      CHECK(!code);
    });
    if (round % 2) {
      stages.close();
      releaser.join();
    } else {
      stages.rewind();
      auto fresh = stages.acquire();
      releaser.join();
      CHECK(is_held(stages, 0));
    }
  }
}

TEST(acquire_for_gives_up_while_a_load_is_stuck) {
  std::mutex gate;
  libpool::pipeline_options options;
  options.on_progress = [&](auto...) { std::lock_guard<std::mutex> passed(gate); };
  gate.lock();
  pipeline stages(three_files(), options);
  CHECK(FAILURE(stages.acquire_for(std::chrono::microseconds(1), sink)).code() == errc::timeout);
  CHECK(FAILURE(stages.acquire_for(std::chrono::hours(-1), sink)).code() == std::errc::timed_out);
  gate.unlock();
  CHECK(stages.acquire_for(std::chrono::hours::max()));
}

TEST(a_c_pipeline_is_adopted) {
  pipeline_t *handle;
  CHECK_OK(pipeline_create(three_files().c_str(), nullptr, &handle));
  auto stages = pipeline::adopt(handle);
  auto held = stages.acquire();
  CHECK(stages.get() == handle && data_of(held) == "one");
  stages.close();
  CHECK(!stages && !held);
}

TEST(a_lambda_runs_each_stage_on_the_outputs_of_the_last) {
  pipeline stages(three_files());
  auto outputs = stages.execute(
      [owned = std::make_unique<char>('-')](stage_ref stage, libpool::step &step) mutable {
        auto input = step.input<char>(0);
        std::string text = std::string(input.begin(), input.end()) + *owned + data_of(stage);
        std::copy(text.begin(), text.end(), step.add_output<char>(text.size()).begin());
      },
      {{"zero", 4}});
  CHECK_EQ(outputs.size(), 1);
  auto text = libpool::as_span<char>(outputs[0]);
  CHECK(std::string(text.begin(), text.end()) == "zero-one-two-three");
}

TEST(an_exhausted_heap_is_a_failure_like_any_other) {
  std::string paths = three_files();
  pipeline stages(paths);
  // Until both slots are full, the loader thread may still free something.
  while (stages.stats().loads < 2) usleep(1000);
  // Enough for the wrapper's own state, and not for the library's.
  void *volatile spare = malloc(2 * KIB);
  exhaust_the_heap();

  auto check_short = [](const libpool::error &failure, const char *cause) {
    CHECK(failure.code() == errc::out_of_memory);
    CHECK_CONTAINS(failure.what(), cause);
  };
  check_short(ALLOCATION_FAILURE(pipeline(paths, {}, sink)), "operator new");
  check_short(ALLOCATION_FAILURE(pipeline::from_paths({paths}, {}, sink)), "operator new");
  pipeline_data_t input{};
  auto idle = [](stage_ref, libpool::step &) {};
  check_short(ALLOCATION_FAILURE(stages.execute(idle, {&input, 1}, sink)), "malloc refused");
  CHECK_EQ(stages.acquire().info().size, strlen("one"));
  CHECK_EQ(stages.stats().acquires, 1);

  free(spare);
  libpool::error failure;
  CHECK(!pipeline(paths, {}, failure));
  check_short(failure, "malloc refused");
  CHECK(failure.native_code() == std::errc::not_enough_memory);
  stages.close();
}

TEST(a_missing_input_is_refused) {
  int runs = 0;
  pipeline(file_with("one")).execute([&](stage_ref, libpool::step &step) {
    CHECK(FAILURE(CHECK(step.input(0, sink).empty())).code() == errc::invalid_argument);
    runs++;
  });
  CHECK_EQ(runs, 1);
}

TEST(a_stage_fails_without_throwing) {
  pipeline stages(three_files());
  auto run = [](stage_ref stage, libpool::step &, libpool::fault &why) {
    if (stage.info().index == 1) why = {errc::callback, "the NPU hung", 110};
  };
  auto failure = FAILURE(CHECK(stages.execute(run, {}, sink).empty()));
  CHECK(failure.code() == errc::callback && !failure.cause());
  CHECK(failure.stage() == 1);
  CHECK(failure.native_code() == std::error_code(110, libpool::native_category()));
  CHECK_CONTAINS(failure.what(), "the NPU hung");

  auto time_out = [](stage_ref, libpool::step &, libpool::fault &why) {
    why = {errc::callback, "the NPU hung", std::errc::timed_out};
  };
  CHECK(FAILURE(stages.execute(time_out, {}, sink)).native_code() == std::errc::timed_out);
}

TEST(a_refused_execute_or_close_changes_nothing) {
  pipeline stages(three_files());
  auto close_it = [&](stage_ref, libpool::step &) {
    CHECK(FAILURE(stages.close(sink)).code() == errc::invalid_state);
  };
  auto held = stages.acquire();
  CHECK(FAILURE(stages.execute(close_it, {}, sink)).code() == errc::invalid_state);
  CHECK(data_of(held) == "one");
  held.release();
  stages.execute(close_it);
  CHECK_EQ(stages.stats().acquires, 4);
}

TEST(progress_is_heard_until_the_pipeline_is_gone) {
  auto heard = std::make_shared<std::atomic<size_t>>(0);
  libpool::held_stage survivor;
  {
    libpool::pipeline_options options;
    options.on_progress = [heard](stage_ref stage, size_t loaded, size_t total) {
      if (stage.info().index == 0 && loaded == total) *heard = total;
    };
    pipeline stages(three_files(), std::move(options));
    survivor = stages.acquire();
    CHECK_EQ(heard->load(), 3);
  }
  CHECK_EQ(heard.use_count(), 1);
}

#ifdef __cpp_exceptions
TEST(what_a_stage_throws_reaches_the_caller_whole) {
  struct odd {
    int value;
  };
  pipeline stages(three_files());
  auto standard = [](auto &&...) { throw std::range_error("NaN in the activations"); };
  auto failure = FAILURE(stages.execute(standard, {}, sink));
  CHECK(failure.code() == errc::callback && failure.stage() == 0);
  CHECK_CONTAINS(failure.what(), "NaN in the activations");
  thrown_by<std::range_error>([&] { std::rethrow_exception(failure.cause()); });

  failure = FAILURE(stages.execute([](auto &&...) { throw odd{7}; }, {}, sink));
  CHECK_EQ(thrown_by<odd>([&] { std::rethrow_exception(failure.cause()); }).value, 7);

  auto greedy = [](auto, libpool::step &step) { (void)step.add_output<int>(SIZE_MAX / 4 + 2); };
  failure = ALLOCATION_FAILURE(stages.execute(greedy, {}, sink));
  CHECK_CONTAINS(failure.what(), "pipeline_step_add_output");
  CHECK(stages.acquire().info().index == 0);
}

TEST(what_a_provider_throws_on_a_loader_thread_reaches_acquire) {
  struct broken_device : sealed_memory {
    void copy(void *, const void *, size_t) {
      throw std::system_error(std::make_error_code(std::errc::no_such_device), "DMA");
    }
  };
  auto device = libpool::provider::custom(broken_device());
  pipeline stages(three_files(), {device});
  auto failure = FAILURE(stages.acquire(sink));
  CHECK(failure.native_code() == std::errc::no_such_device);
  CHECK(failure.stage() == 0 && failure.provider() == device.get());
  CHECK_CONTAINS(failure.native_message(), "DMA");
}

TEST(what_a_progress_callback_throws_reaches_the_next_call) {
  libpool::pipeline_options options;
  options.on_progress = [](auto...) { throw std::domain_error("from a loader"); };
  options.flags = PIPELINE_FLAG_LAZY;
  auto check_told = [&](auto next_call) {
    pipeline stages(file_with("one"), options);
    CHECK(data_of(stages.acquire()) == "one");
    auto failure = thrown_by<libpool::error>([&] { next_call(stages); });
    CHECK(failure.code() == errc::callback);
    CHECK_CONTAINS(failure.what(), "from a loader");
    thrown_by<std::domain_error>([&] { std::rethrow_exception(failure.cause()); });
    CHECK(!stages || data_of(stages.acquire()) == "one");
  };
  check_told([](pipeline &stages) { (void)stages.acquire(); });
  check_told([](pipeline &stages) { stages.execute([](auto &&...) {}); });
  check_told([](pipeline &stages) { stages.close(); });
}
#endif

// Pipelines.
// Part of pool.hpp, which is the one to include.

#ifndef POOL_PIPELINES_HPP
#define POOL_PIPELINES_HPP

#include "pointers.hpp"

#pragma GCC visibility push(default)

namespace libpool {
inline namespace POOL_HPP_NAMESPACE {

// An input's or an output's bytes, as the whole Ts that they hold.
template <class T>
span<const T> as_span(const pipeline_data_t &bytes) noexcept {
  return span<const T>(static_cast<const T *>(bytes.data), bytes.size / sizeof(T));
}

namespace detail {

// What can be asked of a stage_ref, and of a held_stage.
template <class Stage>
class stage_queries {
 public:
  // A part of a stage that is held, as Ts. It is good until the stage is released.
  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const {
    pipeline_data_t bytes{};
    check(pipeline_stage_get_part(handle(), name.c_str(), &bytes.data, &bytes.size), sink);
    return as_span<T>(bytes);
  }

  pipeline_stage_info_t info(error_sink sink = {}) const {
    return output_of<pipeline_stage_info_t>(sink, pipeline_stage_get_info, handle());
  }
  pipeline_part_info_t part_info(std::size_t index, error_sink sink = {}) const {
    return output_of<pipeline_part_info_t>(sink, pipeline_stage_get_part_info, handle(), index);
  }
  pipeline_part_info_t find_part_info(c_string name, error_sink sink = {}) const {
    return output_of<pipeline_part_info_t>(sink, pipeline_stage_find_part_info, handle(),
                                           name.c_str());
  }
  pipeline_stats_t stats(error_sink sink = {}) const {
    return output_of<pipeline_stats_t>(sink, pipeline_stage_get_stats, handle());
  }
  explicit operator bool() const noexcept { return handle() != nullptr; }

 private:
  const pipeline_stage_t *handle() const noexcept {
    return static_cast<const Stage *>(this)->get();
  }
};

}  // namespace detail

// A stage, borrowed from its pipeline.
class stage_ref : public detail::stage_queries<stage_ref> {
 public:
  stage_ref(const pipeline_stage_t *stage = nullptr) noexcept : stage_(stage) {}
  const pipeline_stage_t *get() const noexcept { return stage_; }

 private:
  const pipeline_stage_t *stage_;
};

// One run of one stage by pipeline::execute. It lasts until the callback returns.
class step {
 public:
  step(const step &) = delete;
  step &operator=(const step &) = delete;

  pipeline_step_t *get() const noexcept { return step_; }
  span<const pipeline_data_t> inputs() const noexcept { return inputs_; }

  template <class T = std::byte>
  span<const T> input(std::size_t index, error_sink sink = {}) const {
    if (index < inputs_.size()) return as_span<T>(inputs_[index]);
    detail::access::refuse(sink, errc::invalid_argument, "step::input: there is no such input");
    return {};
  }

  // Room for count Ts, with old contents.
  template <class T = std::byte>
  [[nodiscard]] span<T> add_output(std::size_t count, error_sink sink = {}) const {
    static_assert(std::is_trivially_copyable_v<T>, "an output is never constructed or destroyed");
    void *output = pipeline_step_add_output(step_, detail::array_size(count, sizeof(T)));
    return span<T>(static_cast<T *>(detail::allocated(output, sink)), output ? count : 0);
  }

  // Keeps the stage's bytes for the work that is now queued on stream.
  void release_async(void *stream, error_sink sink = {}) const {
    check(pipeline_step_release_async(step_, stream), sink);
  }

 private:
  friend class pipeline;
  step(pipeline_step_t *handle, span<const pipeline_data_t> given) noexcept
      : step_(handle), inputs_(given) {}

  pipeline_step_t *step_;
  span<const pipeline_data_t> inputs_;
};

struct pipeline_options {
  provider_ref provider = {};
  std::size_t slots = 0;
  std::size_t budget = 0;
  std::uint64_t flags = 0;
  std::size_t alignment = 0;
  const char *layer_prefix = nullptr;
  std::vector<pipeline_placement_t> placements = {};
  provider_ref resident_provider = {};
  provider_ref output_provider = {};
  std::size_t loader_threads = 0;
  // It runs on a loader thread, and the load goes on if it throws. The next acquire, execute or
  // close to begin then gives errc::callback.
  std::function<void(stage_ref, std::size_t loaded, std::size_t total)> on_progress = {};
};

namespace detail {

// What a pipeline shares with its held stages, which may outlive it.
struct pipeline_state {
  pipeline_t *handle = nullptr;
  decltype(pipeline_options::on_progress) on_progress;
  // Makes a release and the end of a pass exclude each other.
  std::mutex mutex;
  // Counts rewinds and closes. A stage is held only during the pass that acquired it.
  std::atomic<std::uint64_t> pass{0};

  void end_pass() noexcept {
    std::lock_guard<std::mutex> lock(mutex);
    pass++;
  }

  // Keeps the first throw until a caller has been told of it.
  void report_progress(stage_ref stage, std::size_t loaded, std::size_t total) noexcept {
    std::exception_ptr cause;
    fault why = contain([&](fault &) { on_progress(stage, loaded, total); }, &cause);
    if (!why) return;
    std::lock_guard<std::mutex> lock(thrown_mutex_);
    if (!thrown_.first) thrown_ = {why, cause};
  }

  bool check_progress(error_sink sink) {
    std::unique_lock<std::mutex> lock(thrown_mutex_);
    if (!thrown_.first) return true;
    auto thrown = std::exchange(thrown_, {});
    lock.unlock();
    access::pass_on(sink, "libpool::pipeline", thrown.first, thrown.second);
    return false;
  }

 private:
  std::mutex thrown_mutex_;
  std::pair<fault, std::exception_ptr> thrown_;
};

}  // namespace detail

// Holds an acquired stage, and releases it on any thread. When its pipeline is rewound or
// destroyed it becomes empty: it releases nothing, and asking it anything is invalid_argument.
class held_stage : public detail::stage_queries<held_stage> {
 public:
  held_stage() noexcept = default;
  held_stage(held_stage &&) noexcept = default;
  held_stage &operator=(held_stage other) noexcept {
    std::swap(state_, other.state_);
    std::swap(stage_, other.stage_);
    std::swap(pass_, other.pass_);
    return *this;
  }
  ~held_stage() { let_go(); }

  const pipeline_stage_t *get() const noexcept {
    return state_ && state_->pass == pass_ ? stage_ : nullptr;
  }
  operator stage_ref() const noexcept { return get(); }

  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const & {
    return stage_queries::part<T>(name, sink);
  }
  // The slot would be refilled from the semicolon on. Keep the stage in a variable.
  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const && = delete;

  // Lets its slot be refilled now.
  void release(error_sink sink = {}) { check(let_go(), sink); }
  // The same, once the work that is now queued on stream is done. If that fails, it is still held.
  void release_async(void *stream, error_sink sink = {}) {
    pool_result_t result = POOL_SUCCESS;
    if (state_) {
      std::lock_guard<std::mutex> lock(state_->mutex);
      if (state_->pass == pass_) result = pipeline_release_async(state_->handle, stage_, stream);
    }
    if (check(result, sink)) state_ = {};
  }

 private:
  friend class pipeline;

  pool_result_t let_go() noexcept {
    auto state = std::move(state_);
    if (!state) return POOL_SUCCESS;
    std::lock_guard<std::mutex> lock(state->mutex);
    return state->pass == pass_ ? pipeline_release(state->handle, stage_) : POOL_SUCCESS;
  }

  detail::counted<detail::pipeline_state> state_;
  const pipeline_stage_t *stage_ = nullptr;
  std::uint64_t pass_ = 0;
};

// Owns a pipeline. While a held_stage holds anything, release and rewind only through this header.
class pipeline {
 public:
  pipeline() noexcept = default;

  // From a list such as "a.tvn;b.tvn".
  explicit pipeline(c_string paths, pipeline_options options = {}, error_sink sink = {})
      : pipeline(create(std::move(options), sink, pipeline_create, paths.c_str())) {}

  // From strings or std::filesystem::paths, each taken exactly as it is.
  template <class Paths = std::initializer_list<c_string>>
  static pipeline from_paths(const Paths &paths, pipeline_options options = {},
                             error_sink sink = {}) {
    std::unique_ptr<const char *[]> texts(new (std::nothrow) const char *[std::size(paths)]);
    if (!detail::got(texts, sink)) return {};
    std::size_t count = 0;
    // Not const, which would accept a range of temporaries.
    for (auto &path : paths) texts[count++] = c_string(path).c_str();
    return create(std::move(options), sink, pipeline_create_from_array, texts.get(), count);
  }

  // Takes over a handle from pool.h. If it fails, the handle is still the caller's.
  static pipeline adopt(pipeline_t *handle, error_sink sink = {}) {
    pipeline owner;
    owner.state_ = state::make();
    if (detail::got(owner.state_, sink)) owner.state_->handle = handle;
    return owner;
  }

  pipeline(pipeline &&) noexcept = default;
  pipeline &operator=(pipeline other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~pipeline() {
    std::error_code ignored;
    close(ignored);
  }

  // After errc::invalid_state, as in one of its callbacks, the pipeline is still there.
  void close(error_sink sink = {}) {
    if (!get()) return;
    state_->end_pass();
    pool_result_t result = pipeline_destroy(state_->handle);
    // Kept until the failure is read, which a destructor in the callback could replace.
    decltype(state_->on_progress) ended;
    state last = state_;
    if (result != POOL_ERROR_INVALID_STATE) {
      ended.swap(state_->on_progress);
      state_ = {};
    }
    if (check(result, sink)) last->check_progress(sink);
  }

  pipeline_t *get() const noexcept { return state_ ? state_->handle : nullptr; }
  explicit operator bool() const noexcept { return get(); }

  // Waits for the next stage. After the last comes the first again.
  [[nodiscard]] held_stage acquire(error_sink sink = {}) { return hold(sink, pipeline_acquire); }

  // The same, but fails with errc::timeout once that time has passed.
  [[nodiscard]] held_stage acquire_for(std::chrono::duration<double, std::milli> timeout,
                                       error_sink sink = {}) {
    return hold(sink, pipeline_acquire_timeout, detail::whole_milliseconds(timeout));
  }

  // Empties every held_stage, and makes the first stage the next. An acquire that is under way on
  // another thread may give an empty one, whose stage is then held until the next rewind.
  void rewind(error_sink sink = {}) {
    if (state_) state_->end_pass();
    check(pipeline_rewind(get()), sink);
  }

  // Calls run(stage_ref, step &) for each stage. It may end in a `fault &`. Returns the last
  // stage's outputs, which last until the next execute. What run throws gives errc::callback.
  template <class Run>
  span<const pipeline_data_t> execute(Run &&run, span<const pipeline_data_t> inputs = {},
                                      error_sink sink = {}) {
    static_assert(detail::takes<Run &, stage_ref, step &>,
                  "a stage is called as run(libpool::stage_ref, libpool::step &)");
    if (state_ && !state_->check_progress(sink)) return {};
    execution<Run> context{run, {}};
    const pipeline_data_t *outputs = nullptr;
    std::size_t count = 0;
    if (pipeline_execute(get(), execution<Run>::run_stage, &context, inputs.data(), inputs.size(),
                         &outputs, &count) != POOL_SUCCESS) {
      detail::access::fail(sink, false, &context.cause);
    }
    return {outputs, count};
  }

  std::size_t stage_count(error_sink sink = {}) const {
    return detail::output_of<std::size_t>(sink, pipeline_get_stage_count, get());
  }
  // To ask about, whether or not it is held.
  stage_ref stage(std::size_t index, error_sink sink = {}) const {
    return detail::output_of<const pipeline_stage_t *>(sink, pipeline_get_stage, get(), index);
  }
  // A model's tensors that are outside any layer, which are always held.
  stage_ref resident(std::size_t model = 0, error_sink sink = {}) const {
    return detail::output_of<const pipeline_stage_t *>(sink, pipeline_get_resident, get(), model);
  }
  pipeline_info_t info(error_sink sink = {}) const {
    return detail::output_of<pipeline_info_t>(sink, pipeline_get_info, get());
  }
  pipeline_buffer_info_t buffer_info(std::size_t index, error_sink sink = {}) const {
    return detail::output_of<pipeline_buffer_info_t>(sink, pipeline_get_buffer_info, get(), index);
  }
  pipeline_stats_t stats(error_sink sink = {}) const {
    return detail::output_of<pipeline_stats_t>(sink, pipeline_get_stats, get());
  }

 private:
  using state = detail::counted<detail::pipeline_state>;

  template <class Run>
  struct execution {
    Run &run;
    std::exception_ptr cause;

    static pool_result_t run_stage(void *user, const pipeline_stage_t *stage,
                                   const pipeline_data_t *inputs, std::size_t input_count,
                                   pipeline_step_t *handle, pool_native_error_t *native) noexcept {
      auto &self = *static_cast<execution *>(user);
      step current(handle, {inputs, input_count});
      auto body = [&](fault &why) { detail::call_void(self.run, why, stage_ref(stage), current); };
      return detail::access::deliver(detail::contain(body, &self.cause), native);
    }
  };

  template <class Function, class... Args>
  static pipeline create(pipeline_options options, error_sink sink, Function function,
                         Args... args) {
    pipeline made = adopt(nullptr, sink);
    if (!made.state_) return {};
    auto c = detail::sized<pipeline_options_t>();
    c.provider = options.provider.get();
    c.slots = options.slots;
    c.budget = options.budget;
    c.flags = options.flags;
    c.alignment = options.alignment;
    c.layer_prefix = options.layer_prefix;
    c.placements = options.placements.data();
    c.placement_count = options.placements.size();
    c.resident_provider = options.resident_provider.get();
    c.output_provider = options.output_provider.get();
    c.loader_threads = options.loader_threads;
    c.on_progress = options.on_progress ? report_progress : nullptr;
    c.user = made.state_.get();
    made.state_->on_progress = std::move(options.on_progress);
    check(function(args..., &c, &made.state_->handle), sink);
    return made;
  }

  static void report_progress(void *user, const pipeline_stage_t *stage, std::size_t loaded,
                              std::size_t total) noexcept {
    static_cast<detail::pipeline_state *>(user)->report_progress(stage, loaded, total);
  }

  template <class Function, class... Args>
  held_stage hold(error_sink sink, Function function, Args... args) {
    held_stage held;
    if (state_ && !state_->check_progress(sink)) return held;
    // Read first, so that a rewind meanwhile can only make it release too little.
    if (state_) held.pass_ = state_->pass;
    if (check(function(get(), args..., &held.stage_), sink)) held.state_ = state_;
    return held;
  }

  state state_;
};

}  // inline namespace
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_PIPELINES_HPP

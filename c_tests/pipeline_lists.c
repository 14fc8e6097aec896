// Lists of paths, .tvn and raw files, and what can be known of a stage before it is loaded.
#include "support/pipelines.h"

TEST(spaces_line_ends_and_empty_entries_change_nothing) {
  chain_t *chain = write_chain(3, KIB);
  const char *lists[] = {
      "0.tvn;1.tvn;2.tvn;",    ";;0.tvn;;1.tvn; ;2.tvn",        " 0.tvn ; 1.tvn\t;\t2.tvn ",
      "0.tvn\n1.tvn\n2.tvn\n", "0.tvn;\r\n1.tvn;\r\n2.tvn\r\n", "\n\n0.tvn\r\n\r\n 1.tvn\r2.tvn"};
  for (size_t i = 0; i < COUNT(lists); i++) {
    note("list %zu", i);
    pipeline_t *pipeline = create_pipeline(lists[i], NULL);
    size_t count;
    CHECK_OK(pipeline_get_stage_count(pipeline, &count));
    CHECK_EQ(count, 3);
    for (size_t j = 0; j < 3; j++)
      CHECK_TEXT(stage_info(stage_at(pipeline, j)).path, chain->paths[j]);
    run_passes(pipeline, chain, 1);
  }
}

TEST(a_list_with_no_path_is_refused) {
  const char *lists[] = {"", ";", " \r\n; "};
  for (size_t i = 0; i < COUNT(lists); i++) refusal_of(lists[i], POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pipeline_create_from_array(lists, 0, NULL, &(pipeline_t *){0}),
              POOL_ERROR_INVALID_ARGUMENT);
}

TEST(an_extension_may_be_in_any_case) {
  write_tvn("a.TvN", (tvn_t){.program = 10, .weights = 20});
  check_part(acquire(new_pipeline("a.TvN")), "weights", 20, seed_of("a.TvN"));
  write_safetensors("b.SafeTensors", tensors_named("h.0.w h.1.w"));
  write_gguf("c.GGUF", tensors_named("h.0.w h.1.w"), (gguf_t){0});
  write_json("d.SAFETENSORS.Index.JSON",
             "{'weight_map':{'h.0.w':'b.SafeTensors','h.1.w':'b.SafeTensors'}}");
  write_safetensors("e-00001-of-00002.SAFETENSORS", tensors_named("h.0.w"));
  write_safetensors("e-00002-of-00002.SAFETENSORS", tensors_named("h.1.w"));
  const char *paths[] = {"b.SafeTensors", "c.GGUF", "d.SAFETENSORS.Index.JSON",
                         "e-00001-of-00002.SAFETENSORS"};
  for (size_t i = 0; i < COUNT(paths); i++) {
    CHECK_TEXT(take_layout(new_pipeline(paths[i])), "h.0.w | h.1.w");
  }
}

TEST(an_array_takes_each_path_as_it_is) {
  const char *paths[] = {"a;b", " c ", "d\ne", "%s%n\"'", "\xff\xfe", "a;b"};
  for (size_t i = 0; i < COUNT(paths); i++) write_raw(paths[i], size_for(paths[i]));
  pipeline_t *pipeline;
  CHECK_OK(pipeline_create_from_array(paths, COUNT(paths), NULL, &pipeline));
  CHECK_EQ(pipeline_info(pipeline).stage_count, COUNT(paths));
  for (size_t i = 0; i < COUNT(paths); i++) {
    stage_t stage = acquire(pipeline);
    CHECK_TEXT(stage_info(stage).path, paths[i]);
    check_part(stage, "data", size_for(paths[i]), seed_of(paths[i]));
    CHECK_OK(pipeline_release(pipeline, stage));
  }
}

TEST(any_other_file_is_one_part_called_data) {
  const char *paths[] = {"my model.onnx", "tvn", "a.tvn.bak", "config.json"};
  for (size_t i = 0; i < COUNT(paths); i++) {
    size_t size = i * 4097;
    write_raw(paths[i], size);
    stage_t stage = acquire(new_pipeline(paths[i]));
    pipeline_stage_info_t info = stage_info(stage);
    CHECK(info.part_count == 1 && info.size == size && !info.header && info.header_size == 0);
    pipeline_part_info_t part = part_at(stage, 0);
    CHECK_TEXT(part.dtype, "U8");
    CHECK(part.rank == 1 && part.shape[0] == size && part.file_offset == 0);
    check_part(stage, "data", size, seed_of(paths[i]));
  }
}

TEST(a_tvn_stage_is_described_before_it_is_loaded) {
  struct {
    tvn_t tvn;
    size_t header_size;
  } cases[] = {{{100, 200, 0, 0}, 4096}, {{100, 200, 77, 0}, 4173}, {{5000, 1, 0, 2}, 12288},
               {{1, 5000, 77, 2}, 4173}, {{0, 200, 0, 0}, 4096},    {{100, 0, 0, 1}, 8192},
               {{0, 0, 0, 0}, 4096}};
  const char *paths[COUNT(cases)];
  for (size_t i = 0; i < COUNT(cases); i++) write_tvn(paths[i] = text("%zu.tvn", i), cases[i].tvn);
  pipeline_t *pipeline;
  CHECK_OK(pipeline_create_from_array(paths, COUNT(paths),
                                      PIPELINE_OPTIONS(.flags = PIPELINE_FLAG_LAZY), &pipeline));
  for (size_t i = 0; i < COUNT(cases); i++) {
    note("stage %zu", i);
    tvn_t tvn = cases[i].tvn;
    pipeline_stage_info_t info = stage_info(stage_at(pipeline, i));
    CHECK(info.index == i && info.model == i && info.slot == i % 2 && info.layer == SIZE_MAX);
    CHECK(info.part_count == 2 && info.size == tvn.program + tvn.weights && !*info.name);
    CHECK_EQ(info.header_size, cases[i].header_size);
    CHECK_EQ(memcmp(info.header, read_file(paths[i]), info.header_size), 0);
    for (size_t j = 0; j < 2; j++) {
      pipeline_part_info_t part = part_at(stage_at(pipeline, i), j);
      CHECK_TEXT(part.name, j ? "weights" : "program");
      CHECK_TEXT(part.path, paths[i]);
      CHECK_EQ(part.size, j ? tvn.weights : tvn.program);
      CHECK_EQ(part.file_offset, info.header_size + j * tvn.program);
      pipeline_buffer_info_t buffer = buffer_info(pipeline, part.buffer);
      CHECK(buffer.slot == info.slot && part.buffer_offset + part.size <= buffer.size);
      CHECK_EQ(part.data, (char *)buffer.data + part.buffer_offset);
    }
  }
  CHECK_EQ(pipeline_stats(pipeline).bytes_read, 0);
  for (size_t i = 0; i < 2 * COUNT(cases); i++) {
    size_t index = i % COUNT(cases);
    stage_t stage = acquire(pipeline);
    check_part(stage, "program", cases[index].tvn.program, ~seed_of(paths[index]));
    check_part(stage, "weights", cases[index].tvn.weights, seed_of(paths[index]));
    CHECK_OK(pipeline_release(pipeline, stage));
  }
}

TEST(formats_can_be_mixed_and_each_model_has_its_own_resident_tensors) {
  write_safetensors("a.safetensors", tensors_named("h.0.w h.1.w norm first"));
  write_tvn("b.tvn", (tvn_t){.program = 10, .weights = 20});
  write_gguf("c.gguf", tensors_named("blk.0.w blk.1.w norm"), (gguf_t){0});
  pipeline_t *pipeline = new_pipeline("a.safetensors;b.tvn;c.gguf");
  CHECK(pipeline_info(pipeline).model_count == 3 && pipeline_info(pipeline).stage_count == 5);
  size_t models[] = {0, 0, 1, 2, 2}, resident_parts[] = {2, 0, 1};
  for (size_t i = 0; i < 5; i++) CHECK_EQ(stage_info(stage_at(pipeline, i)).model, models[i]);
  for (size_t i = 0; i < 3; i++) {
    pipeline_stage_info_t info = stage_info(resident_of(pipeline, i));
    CHECK(info.index == SIZE_MAX && info.slot == SIZE_MAX && info.layer == SIZE_MAX);
    CHECK(info.model == i && info.part_count == resident_parts[i]);
  }
  CHECK_TEXT(take_layout(new_pipeline("c.gguf;a.safetensors")),
             "blk.0.w | blk.1.w | h.0.w | h.1.w + norm + first norm");
}

TEST(a_parts_place_in_a_file_may_be_past_4_gib) {
  write_safetensors_header(
      "m.safetensors",
      "{'h.0.w':{'dtype':'U8','shape':[4294967296],'data_offsets':[0,4294967296]},"
      "'norm':{'dtype':'U8','shape':[99],'data_offsets':[4294967296,4294967395]}}",
      0);
  size_t offset = file_size("m.safetensors") + 4 * GIB;
  char bytes[99];
  make_noise(bytes, sizeof bytes, 1);
  patch_file("m.safetensors", offset, bytes, sizeof bytes);
  pipeline_t *pipeline = new_pipeline("m.safetensors", .flags = PIPELINE_FLAG_LAZY,
                                      .provider = new_mock(.host = true)->provider);
  CHECK_EQ(part_named(resident_of(pipeline, 0), "norm").file_offset, offset);
  check_part(resident_of(pipeline, 0), "norm", sizeof bytes, 1);
  CHECK_EQ(stage_info(stage_at(pipeline, 0)).size, 4 * GIB);
}

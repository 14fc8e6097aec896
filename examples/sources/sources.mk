# SQLite and Lua, built from the crates that Cargo.toml pins. Their objects go to a folder named
# for the optimisation level: the examples take the quick -O0 build, the benchmark takes -O2.

GUEST_SOURCES := $(BUILD)/guests/sources
SQLITE_SOURCE := $(GUEST_SOURCES)/libsqlite3-sys/sqlite3
LUA_SOURCE := $(GUEST_SOURCES)/lua-src/lua-5.5.1
GUEST_CFLAGS := -isystem $(SQLITE_SOURCE) -isystem $(LUA_SOURCE)
GUEST_LIBS := -pthread -ldl -lm

$(GUEST_SOURCES).stamp: examples/sources/Cargo.lock
	$(CARGO) vendor --quiet --locked --manifest-path examples/sources/Cargo.toml $(GUEST_SOURCES)
	touch $@

$(BUILD)/guests/%/sqlite.o: $(GUEST_SOURCES).stamp
	@mkdir -p $(@D)
	$(CC) -$* -w -c $(SQLITE_SOURCE)/sqlite3.c -o $@

$(BUILD)/guests/%/lua.o: $(GUEST_SOURCES).stamp
	@mkdir -p $(@D)
	$(CC) -$* -w -DLUA_USE_LINUX -r -nostdlib $(LUA_SOURCE)/*.c -o $@

/* Measures this process, and tells the driver in one line: figures as JSON, or why it failed. */
#pragma once

void start_job(void);
/* Waits without a call to the allocator, then reads what is resident. */
void rest(void);
/* The same, but calls `tick` this often during the wait. */
void rest_with_ticks(void (*tick)(void), unsigned ticks_a_second);
void print_usage(void);

/* The reason fills a cell of the table, so it is a few words. */
_Noreturn void fail(const char *reason);
